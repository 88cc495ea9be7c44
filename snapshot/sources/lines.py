"""The lines of a file, and the formats with one record on each: JSON Lines and plain text."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import IO, Any

from snapshot.sources import files
from snapshot.sources.files import UNPARSED, Broken, File, Row

_CHUNK_BYTES = 1 << 20
NOT_UTF8 = (
    'Pass the encoding of the file, such as encoding="cp1252" or encoding="utf-16". If it is compressed, give it '
    "an ending such as .gz."
)


def chunks_of(file: File, stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """As UTF-8. With a `size`, only so many bytes."""
    if file.options.encoding is not None:
        text = io.TextIOWrapper(stream, file.options.encoding, newline="")
        yield from (chunk.encode() for chunk in iter(lambda: text.read(_CHUNK_BYTES), ""))
        return
    while chunk := stream.read(_CHUNK_BYTES if size is None else min(_CHUNK_BYTES, size)):
        size = size and size - len(chunk)
        yield chunk


def numbered_lines(file: File, chunks: Iterator[bytes], number: int = 1) -> Iterator[tuple[int, bytes]]:
    """Each with its end, which may be any of the three."""
    held: list[bytes] = []  # The start of a line.
    try:
        for chunk in chunks:
            if number == 1 and not held and b"\0" in chunk[:2]:
                raise file.error(1, f"this is not UTF-8 text. {NOT_UTF8}")
            held.append(chunk)
            if b"\n" not in chunk and b"\r" not in chunk and not held[0].endswith(b"\r"):
                if sum(map(len, held)) > files.MAX_RECORD_BYTES:
                    raise file.too_long(number)
                continue
            lines = b"".join(held).splitlines(keepends=True)
            if len(lines[0]) > files.MAX_RECORD_BYTES:
                raise file.too_long(number)
            if number == 1 and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise file.error(1, f"this is not UTF-8 text. {NOT_UTF8}")
            held = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            yield from enumerate(lines, number)
            number += len(lines)
    except UnicodeError as error:
        problem = f"the text from here on is not {file.options.encoding} ({error}). Pass the right encoding=."
        raise file.error(number, problem) from None
    yield from enumerate(b"".join(held).splitlines(keepends=True), number)


def rows(file: File, line: int = 1, start: int = 0, stop: int | None = None) -> Iterator[Row]:
    """Those between two bytes, of which the first begins that `line`. They are not parsed, and blank ones left out."""
    skipped = file.options.skip_rows
    with file.open() if stop is None else file.open(stop - start) as stream:
        if start:
            stream.seek(start)
        chunks = chunks_of(file, stream, None if stop is None else stop - start)
        for number, text in numbered_lines(file, chunks, line):
            # Files that were joined have a byte-order mark in the middle.
            data, end = text.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8), start + len(text)
            if data and not data.isspace() and number > skipped:
                yield Row(number, data, UNPARSED, start, end)
            start = end


class RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise RepeatedKey(f"the key {key!r} comes twice")
            seen.add(key)
    return found


JSON = json.JSONDecoder(object_pairs_hook=_object)


def cause_of(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def undecodable(file: File, line: int, data: bytes, error: UnicodeDecodeError) -> Broken:
    problem = f"the byte 0x{data[error.start]:02x} is not UTF-8. {NOT_UTF8}"
    return file.broken(line, problem, data[:400].decode(errors="replace"))


def parsed(file: File, row: Row) -> Any:
    try:
        text = row.data.decode()
    except UnicodeDecodeError as error:
        return undecodable(file, row.line, row.data, error)
    if file.format == "text":
        return {"text": text}
    try:
        return JSON.decode(text)
    except (ValueError, RecursionError) as error:
        hint = ' For a title, pass skip_rows=, and for one JSON array, format="json".' if row.line == 1 else ""
        return file.broken(row.line, f"this is not a JSON record: {cause_of(error)}.{hint}", text)
