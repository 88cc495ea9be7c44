"""What a trace has found so far: the terms that the code evaluates, and everything else that it lets go of."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from snapshot.keys.bytecode.uses import Chain
from snapshot.keys.entries.symbols import Concrete
from snapshot.keys.entries.terms import Term
from snapshot.keys.walk.fields import Place
from snapshot.keys.walk.ignoring import Ignored


@dataclass
class Trace:
    """Dicts stand for sets where the order goes into a key."""

    ignored: Ignored
    unstable: frozenset[str]  # The attributes and globals that the pipeline assigns.

    terms: dict[Any, Term] = field(default_factory=dict)
    escaped: dict[Term, None] = field(default_factory=dict)  # The terms whose values the code uses in other ways.
    tables: dict[Concrete, None] = field(default_factory=dict)  # Those that the terms look into.
    pieces: dict[tuple[Concrete, Chain], None] = field(default_factory=dict)  # All else that the code uses.
    facts: dict[tuple[str, Any], None] = field(default_factory=dict)  # Plain answers about an object, by its place.
    functions: dict[tuple[str, FunctionType], None] = field(default_factory=dict)  # Those traced, by their place.
    objects: dict[Any, Concrete] = field(default_factory=dict)
    relied_on: dict[Concrete, None] = field(default_factory=dict)  # The trace holds only while these stay in place.
    stored: set[str] = field(default_factory=set)  # The attributes that the traced code assigns.
    # By function: the globals and captured variables that the trace has met, and those that must be walked anyway.
    names_met: dict[FunctionType, set[str]] = field(default_factory=lambda: defaultdict(set))
    names_let_go: dict[FunctionType, set[str]] = field(default_factory=lambda: defaultdict(set))

    def known(self, value: Any, place: Place, holder: Any, name: Any, named_by: FunctionType | None = None) -> Concrete:
        identity = id(value), place, named_by
        if identity not in self.objects:
            is_ignored = self.ignored.has_field(place.path) or any(value is each for each in self.ignored.objects)
            is_fixed = not is_ignored and name not in self.unstable
            self.objects[identity] = Concrete(value, place, holder, name, is_fixed, named_by)
        return self.objects[identity]

    def given(self, text: str, value: Any, is_table: bool = False) -> Term:
        identity = text, id(value) if is_table else type(value), is_table
        return self.terms.setdefault(identity, Term(text, value=value, is_table=is_table))

    def table(self, known: Concrete) -> Term:
        self.tables[known] = self.relied_on[known] = None
        return self.given(str(known.place), known.value, is_table=True)

    def applied(self, operation: Callable[..., Any], *operands: Term, is_table: bool = False) -> Term:
        if (operation, operands) not in self.terms:
            text = f"{operation.__name__}({', '.join(operand.text for operand in operands)})"
            has_index = any(operand.has_index for operand in operands)
            self.terms[operation, operands] = Term(text, operation, operands, has_index=has_index, is_table=is_table)
        return self.terms[operation, operands]

    def piece(self, known: Concrete, chain: Chain = ()) -> None:
        if known.named_by is None:
            self.pieces[known, chain] = None
        else:
            self.names_let_go[known.named_by].add(known.name)

    def fact(self, known: Concrete, answer: Any) -> None:
        self.relied_on[known] = None
        self.facts[str(known.place), answer] = None
