import pytest

from snapshot.storage.outages import is_outage


class HttpError(Exception):
    """As gcsfs has it."""

    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(("code", "expected"), [(429, True), (500, True), (503, True), (403, False), (2, False)])
def test_a_status_in_code(code, expected):
    assert is_outage(HttpError(code)) == expected
