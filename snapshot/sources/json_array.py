"""A file that holds one JSON array, read an entry at a time."""

import codecs
import re
from collections.abc import Iterator
from contextlib import closing
from json import JSONDecodeError
from typing import Any

from snapshot.sources import files, lines
from snapshot.sources.files import Broken, File, Row

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_NUMBER_GOES_ON = re.compile(r"[\d.eE+-]*\Z")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")


class _Text:
    """The part of the file that has been read and not yet used."""

    def __init__(self, file: File, chunks: Iterator[bytes]) -> None:
        self._file, self._chunks, self._decoder = file, chunks, codecs.getincrementaldecoder("utf-8")()
        self._text, self._at = "", 0
        self.line = 1

    def _read_more(self) -> bool:
        """Doubles what it holds, so that a long entry is not parsed again and again."""
        parts = [self._text[self._at :]]
        if len(parts[0]) > files.MAX_RECORD_BYTES:
            raise self._file.too_long(self.line)
        try:
            for chunk in self._chunks:
                parts.append(self._decoder.decode(chunk))
                if sum(map(len, parts)) > 2 * len(parts[0]):
                    break
        except UnicodeDecodeError as error:
            line = self.line + "".join(parts).count("\n") + error.object[: error.start].count(b"\n")
            raise self._file.error(line, f"this is not {error.encoding} text. {lines.NOT_UTF8}") from None
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _take(self, stop: int) -> str:
        taken, self._at = self._text[self._at : stop], stop
        self.line += taken.count("\n") or taken.count("\r")
        return taken

    def skip_line(self) -> None:
        while (match := _LINE.match(self._text, self._at)) is None:
            if not self._read_more():
                return
        self._take(match.end())

    def peek(self) -> str:
        """The next character that is no space. Empty at the end."""
        while (end := _SPACE.match(self._text, self._at).end()) == len(self._text):  # type: ignore[union-attr]
            if not self._read_more():
                return ""
        self._take(end)
        return self._text[end]

    def skip(self) -> None:
        self._at += 1

    def entry(self) -> tuple[str, Any]:
        """Its text and its value."""
        while True:
            try:
                value, end = lines.JSON.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if isinstance(error, JSONDecodeError) and self._read_more():
                    continue
                line = self.line + self._text.count("\n", self._at, getattr(error, "pos", self._at))
                cause = getattr(error, "msg", None) or lines.cause_of(error)
                raise self._file.error(line, f"the JSON array is broken or cut short ({cause}). Mend it.") from None
            if not _NUMBER_GOES_ON.match(self._text, end) or not self._read_more():
                return self._take(end), value


def rows(file: File) -> Iterator[Row]:
    """Many files that end in .json hold JSON Lines."""
    with file.open() as stream:
        text = _Text(file, lines.chunks_of(file, stream))
        for _ in range(file.options.skip_rows):
            text.skip_line()
        if text.peek() == "[":
            text.skip()
            yield from _entries(file, text)
            return
    with closing(lines.rows(file)) as found:  # type: ignore[type-var]
        for row in found:
            if isinstance(lines.parsed(file, row), Broken):
                raise file.error(
                    row.line,
                    "this begins neither a JSON array nor JSON Lines. For a title, pass skip_rows=. If the records lie "
                    'inside an object, save them as an array. If only this line is broken, pass format="jsonl".',
                )
            yield row
            yield from found


def _entries(file: File, text: _Text) -> Iterator[Row]:
    is_over = text.peek() == "]"
    while not is_over:
        text.peek()
        line, (source, value) = text.line, text.entry()
        yield Row(line, source.encode(), value)
        if (following := text.peek()) not in (",", "]"):
            raise file.error(text.line, "the JSON array is broken or cut short (a comma or `]` is missing). Mend it.")
        if not (is_over := following == "]"):
            text.skip()
    text.skip()
    if text.peek():
        raise file.error(text.line, 'more follows the JSON array. If each line is a record, pass format="jsonl".')
