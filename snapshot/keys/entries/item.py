"""The values that stand for the item at one index."""

from typing import Any

from xxhash import xxh3_64_intdigest

from snapshot.keys.change_probe import ChangeProbe
from snapshot.keys.entries import terms
from snapshot.keys.entries.terms import ELSEWHERE, Evaluator, Raised, StandIn, Term, Unknown

_UNUSUAL = frozenset({Raised, Unknown})


class Entries:
    """What follows from other values is left out, so that one more use of an entry, as in a log, changes nothing."""

    def __init__(self, computed: list[Term], escaped: set[Term], probe: ChangeProbe, digest_of_tables: bytes) -> None:
        """Each of the `computed` terms comes after its operands."""
        self._terms, self._escaped = computed, escaped
        self._tags = {term: xxh3_64_intdigest(ascii(term.text).encode()) for term in computed}
        self._probe, self._at_start, self._digest_of_tables = probe, probe.take(), digest_of_tables
        self._evaluator = Evaluator()
        self._parts = [term for term in computed if term.operation is terms.within]  # Of a joined dataset.
        in_tables = (term for term in computed if any(operand.is_table for operand in term.operands))
        sources_of_keys = {each for term in in_tables for key in term.operands[1:] for each in key.ancestors()}
        # If the code can change one of these, it may go on to look up something other than the terms say.
        self._must_be_immutable = [term for term in sources_of_keys & escaped if term.operation is not None]
        self._usually_needed = self._needed(dict.fromkeys(computed))  # Where all can be evaluated, and none raises.

    def at(self, index: int) -> list[Any] | None:
        """None once something has been replaced that the plan relies on."""
        if not self._probe.is_same(self._at_start):
            return None
        self._evaluator.move_to(index)
        values = {term: self._evaluator.value(term) for term in self._terms}
        is_usual = _UNUSUAL.isdisjoint(map(type, values.values()))
        found: list[Any] = []
        for term in self._usually_needed if is_usual else self._needed(values):
            value = values[term]
            if type(value) is Raised:  # As text it would be taken for a name of the item.
                value = b"raised", ascii(value.error).encode()
            found += self._tags[term], tuple(value) if type(value) is StandIn else value
        found += [self._tags[term] for term in self._parts if values[term] is not ELSEWHERE]
        is_sure = all(_cannot_change(values[term]) for term in self._must_be_immutable)
        if is_sure and (is_usual or not any(value is Unknown.FROM_A_TABLE for value in values.values())):
            return found
        return [*found, index, self._digest_of_tables]

    def _needed(self, values: dict[Term, Any]) -> list[Term]:
        """The fewest whose values give those that the code uses, and say which of the others raise."""
        used = set(self._escaped)
        for term in reversed(self._terms):
            if values[term] is Unknown.FROM_OPERANDS:
                used.update(term.operands)
        settled, needed = set[Term](), []
        for term, value in values.items():
            follows = bool(term.operands) and all(
                each in settled or (each.is_given and not each.is_table) for each in term.operands
            )
            if follows or value is ELSEWHERE or type(value) is Unknown:
                settled.add(term)
            elif term in used or type(value) is Raised:
                settled.add(term)
                needed.append(term)
        return sorted(needed, key=self._tags.__getitem__)


def _cannot_change(value: Any) -> bool:
    return type(value) is Raised or terms.is_immutable(value)
