"""Tells a program's own inputs from its data, and brings the former up to date for results that are adopted."""

import sys

from snapshot.formats.inputs import (
    CODE,
    ENVIRONMENT,
    FACT,
    FILE,
    IMPORT,
    LIBRARY_VALUES,
    MEMO,
    PACKAGE,
    RESULT,
    UNTRUSTED,
    Input,
)
from snapshot.inputs.checking import distributions
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.memory import facts, imported
from snapshot.keys.found import Holding
from snapshot.keys.origins import locating

_OF_THE_PROGRAM = (CODE, ENVIRONMENT, FACT, IMPORT, LIBRARY_VALUES, MEMO, PACKAGE, RESULT)


def is_of_the_program(item: Input) -> bool:
    """Whether it is code, a value or a package."""
    return item.kind in _OF_THE_PROGRAM and not facts.is_about_data(item.path) and item.size != UNTRUSTED


def renewed(item: Input, inspector: Inspector) -> list[Input]:
    """What stands for a changed one as it is now, so that its next change is noticed."""
    memory = inspector.in_memory
    if item.kind == PACKAGE:
        return distributions.renewed(item)
    if item.kind == ENVIRONMENT:
        return list(filter(None, [inspector.observe(item.kind, item.path)]))
    if item.kind == LIBRARY_VALUES:
        return [memory.renewed_values(item)]
    if item.kind == RESULT:
        return [item._replace(detail=memory.digest_of_result(item) or b"")]
    digests = sorted(memory.digests_now(item))
    if item.kind == IMPORT:
        return [imported.as_input(item.path, digests[0] if digests else None, sys.path)]
    if item.kind == MEMO:
        return [Input.tagged(MEMO, item.label, b"".join(digests))]
    if digests:
        return [item._replace(detail=digests[0])]
    holding = Holding.from_label(item.path) if item.kind == CODE else None
    spec = holding and locating.spec_from_scratch(holding.module, sys.path)  # It is not loaded, so its file counts.
    found = inspector.observe(FILE, spec.origin) if spec and spec.has_location and spec.origin else None
    return [] if found is None else [inspector.settle(found, ())]
