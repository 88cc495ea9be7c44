"""Tells a store that cannot be reached just now from one that refuses. Each client has its own family of errors."""

import re
import socket
from collections.abc import Iterator

from snapshot.errors import StorageError

_BUSY = frozenset({408, 429, 500, *range(502, 600)})
_STATUSES = range(400, 600)
_names_an_outage = re.compile(r"Connect|Timeout|Payload|Incomplete|Streaming|ServiceRe(quest|sponse)|error_temp").search


class Unreachable(StorageError):
    """The store gave no answer, or would not let us in. Nothing is known of what it holds."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain may be a ring.
        if error is not None:
            yield error
            error = error.__cause__


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind it."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        inside = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        for status in (inside, *(getattr(cause, name, None) for name in ("status", "status_code"))):
            if isinstance(status, int):
                return status
        if isinstance(code := getattr(cause, "code", None), int) and code in _STATUSES:  # As gcsfs and urllib have it.
            return code
    return None


def is_outage(error: BaseException) -> bool:
    return status_of(error) in _BUSY or any(
        isinstance(cause, ConnectionError | TimeoutError | EOFError | socket.gaierror)
        or any(_names_an_outage(cls.__name__) for cls in type(cause).__mro__)
        for cause in causes(error)
    )
