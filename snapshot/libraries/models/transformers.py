"""transformers, and the tokenizers under it."""

import json
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.formats.values.records import state_of
from snapshot.libraries.interface import ClassName, Library, Parts

_TOKENIZER: ClassName = ("transformers", "PreTrainedTokenizerBase")
_SCRATCH = ("_tokenizer", "deprecation_warnings", "cache", "tokens_trie", "name_or_path", "init_kwargs")
_GIVEN_TO_THE_BACKEND = ("_vocab", "_merges")
_SPECIAL_TOKENS = {"_special_tokens_map", "_pad_token", "_eos_token", "_bos_token", "_unk_token"}
_READ_FILES = ("from_file", "from_pretrained", "read_file", "train", "ByteLevelBPETokenizer", "BertWordPieceTokenizer")


def _digest(text: str) -> bytes:
    return xxh3_128_digest(text.encode("utf-8", "surrogatepass"))


def _texts(tokens: Any) -> Any:
    if isinstance(tokens, dict):
        return {name: _texts(token) for name, token in tokens.items()}
    return list(map(_texts, tokens)) if isinstance(tokens, list) else tokens and str(tokens)


def _backend(backend: Any) -> Parts:
    """Its text leaves out one switch."""
    digest = _digest(backend.to_str())
    return (digest, "splits special tokens") if getattr(backend, "encode_special_tokens", False) else (digest,)


def _tokenizer(tokenizer: Any) -> Parts:
    state = {name: item for name, item in state_of(tokenizer).items() if name not in _SCRATCH}
    if (backend := vars(tokenizer).get("_tokenizer")) is None:
        return (state,)
    if type(tokenizer).__module__.startswith("transformers."):
        state = {name: item for name, item in state.items() if name not in _GIVEN_TO_THE_BACKEND}
    # Assigning a special token to itself turns it into its text. What it matches is in the backend.
    for name in state.keys() & _SPECIAL_TOKENS:
        state[name] = _texts(state[name])
    # Every call sets truncation and padding from its own arguments, and leaves them behind.
    head, mark, rest = backend.to_str().partition('"added_tokens":')
    if not mark or not {"version", "truncation", "padding"}.issuperset(json.loads(head.rstrip(",") + "}")):
        rest = head + rest
    return state, _digest(rest)


def _public_fields(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    return {name: item for name, item in state.items() if name not in _SCRATCH and not name.startswith("_")}


def _looked_into(tokenizers: list[Any], used: set[str]) -> dict[str, Any]:
    """What decides nothing for a call of these tokenizers, where the code asks for it."""
    found: dict[str, Any] = {}
    if tokenizers and "name_or_path" in used:
        found["a tokenizer's name_or_path"] = [str(tokenizer.name_or_path) for tokenizer in tokenizers]
    if not used.isdisjoint(("backend_tokenizer", "_tokenizer")) and not used.isdisjoint(("encode", "encode_batch")):
        backends = filter(None, (vars(tokenizer).get("_tokenizer") for tokenizer in tokenizers))
        found["a tokenizer's truncation or padding"] = [
            str((one.truncation, one.padding, getattr(one, "encode_special_tokens", False))) for one in backends
        ]
    return found


LIBRARY = Library(
    essences={_TOKENIZER: _tokenizer, ("tokenizers", "Tokenizer"): _backend},
    scratch={
        ("transformers", "Pipeline"): ("call_count",),
        ("transformers", "GenerationConfig"): ("_original_object_hash",),
    },
    significant={_TOKENIZER: _public_fields},
    tokenizers=(_TOKENIZER,),
    looked_into=_looked_into,
    reads_docstrings=("get_json_schema", "tools"),
    gives_the_date=("transformers.strftime_now",),  # The chat templates of Llama and others call it.
    reads_in_c={"tokenizers": _READ_FILES},
)
