"""spaCy. Its vocabulary gains every word that it is shown, which changes no result."""

from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.libraries.interface import ClassName, Library, Parts

_FLAGS = range(1, 64)  # The attributes of a word that are true or false.


def _changed_words(vocabulary: Any) -> list[tuple[str, int]]:
    """Those whose flags the program has set, as with `vocab["not"].is_stop = False`."""
    getters = [(flag, getter) for flag, getter in vocabulary.lex_attr_getters.items() if flag in _FLAGS]
    return sorted(
        (word.text, word.flags)
        for word in vocabulary
        if word.flags != sum(1 << flag for flag, getter in getters if getter(word.text))
    )


def _vocabulary(vocabulary: Any) -> Parts:
    lookups = xxh3_128_digest(vocabulary.lookups.to_bytes())
    return (
        vocabulary.lex_attr_getters,
        vocabulary.get_noun_chunks,
        vocabulary.vectors,
        lookups,
        _changed_words(vocabulary),
    )


def _trained(component: Any) -> Parts:
    """Its layers are numbered by a global counter, which their saved form leaves out."""
    saved = xxh3_128_digest(component.to_bytes(exclude=["vocab"]))
    return component.name, component.cfg, component.vocab, saved


def _of_language(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    """Its description is filled in when it is first asked for."""
    meta = state.get("_meta", {})
    return {**state, "_meta": (meta.get("name", "pipeline"), meta.get("version", "0.0.0"))}


LIBRARY = Library(
    inert=(("spacy", "StringStore"), ("spacy", "Morphology")),
    essences={
        ("spacy", "Vocab"): _vocabulary,
        ("spacy", "Vectors"): lambda v: (xxh3_128_digest(v.to_bytes(exclude=["strings"])),),
        ("spacy", "Lookups"): lambda v: (xxh3_128_digest(v.to_bytes()),),
        ("spacy", "TrainablePipe"): _trained,
    },
    scratch={("spacy", "Language"): ("_optimizer", "_path"), ("spacy", "Lemmatizer"): ("cache", "_validated")},
    significant={("spacy", "Language"): _of_language},
)
