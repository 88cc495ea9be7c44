"""Digests of environment variables. A value may be a secret, so it is never kept."""

import os

from xxhash import xxh3_128_digest

ALL_VARIABLES = "*"  # Stands for the list of their names.
_Environ = type(os.environ)  # Its methods are called directly, so that no observer sees these looks.


def variable(name: str) -> bytes:
    """Empty if it is not set."""
    try:
        names = name == ALL_VARIABLES and "\0".join(sorted(_Environ.__iter__(os.environ)))
        return xxh3_128_digest(os.fsencode(f"{name}={names or _Environ.__getitem__(os.environ, name)}"))
    except KeyError:
        return b""
