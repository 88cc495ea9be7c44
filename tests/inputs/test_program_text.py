"""Which attributes the text of a program is taken to assign."""

import pytest

from snapshot.inputs.checking.memory import program


@pytest.mark.parametrize(
    ("text", "is_assigned"),
    [
        ("Image.LIMIT = 3", True),
        ("Image.LIMIT += 3", True),
        ("Image.\\\n    LIMIT = 3", True),
        ("Image.LIMIT == 3", False),
        ("self.LIMIT = 3", False),
        ("# A comment.\nLIMIT = 3", False),
    ],
)
def test_an_assignment(text, is_assigned):
    assert ("LIMIT" in program._of_text(text).assigned) == is_assigned
