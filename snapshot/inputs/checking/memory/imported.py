"""A module of the user's that a pass imported, as an input. Checking it imports nothing.

In a process that has loaded the module, all that it holds is compared. In any other, the code is that an import would
find. What else its import read is made of inputs of their own.
"""

import ast
import sys

from xxhash import xxh3_128_digest

from snapshot._signals import tolerating
from snapshot.formats.inputs import IMPORT, Input
from snapshot.keys import imports
from snapshot.keys.origins import locating
from snapshot.keys.walk.ignoring import Ignored

_NOT_LOADED = bytes(imports.DIGEST_BYTES)
_FILE_AT, _CODE_AT = imports.DIGEST_BYTES, imports.DIGEST_BYTES + 16  # In the detail, after the digest of its members.
_NO_FILE = b"a folder, or built in"


def as_input(module: str, members: bytes | None, search_path: list[str]) -> Input:
    """`members` is the digest of the module as its import left it, if that has worked.

    The `search_path` is from before the pass. A later check has no other, even if the pipeline adds to it.
    """
    detail = members or _NOT_LOADED
    if (text := _text_found(module, search_path)) is not None:
        detail += xxh3_128_digest(text) + _digest_of_code(text)
    return Input.named(IMPORT, module, detail)


def _text_found(module: str, search_path: list[str]) -> bytes | None:
    if (spec := locating.spec_from_scratch(module, search_path)) is None:
        return None
    if spec.has_location and spec.origin is not None:
        with tolerating(OSError), open(spec.origin, "rb") as file:
            return file.read()
    return _NO_FILE


def _digest_of_code(text: bytes) -> bytes:
    """Comments and layout do not count."""
    with tolerating(SyntaxError, ValueError, RecursionError):
        text = ast.dump(ast.parse(text)).encode("utf-8", "surrogatepass")
    return xxh3_128_digest(text)


def stands_for(item: Input, path: str, search_path: list[str]) -> bool:
    """Whether it makes an input of that source file needless."""
    spec = locating.spec_from_scratch(item.path, search_path)
    return spec is not None and spec.origin == path


def members_then(item: Input) -> bytes:
    return item.detail[: imports.DIGEST_BYTES]


def members_now(item: Input, ignored: Ignored) -> bytes | None:
    """None if the module is not loaded."""
    return imports.whole_module(item.path, ignored) if imports.is_loaded(item.path) else None


def would_be_the_same(item: Input) -> bool:
    """For a module that is not loaded."""
    if (text := _text_found(item.path, sys.path)) is None:
        return len(item.detail) == _FILE_AT
    return item.detail[_FILE_AT:_CODE_AT] == xxh3_128_digest(text) or item.detail[_CODE_AT:] == _digest_of_code(text)
