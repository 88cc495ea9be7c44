"""CSV and TSV. Every value is a string."""

import codecs
import csv
import marshal
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import NamedTuple, Self

from snapshot.sources import files, lines
from snapshot.sources.files import Broken, File, Row

_DELIMITERS = (",", ";", "\t")
_SAMPLED_LINES = 64  # They tell the delimiter, and whether the first is the header.
_DECLARATION = re.compile(rb"sep=(.)[\r\n]+")  # Excel's.
_IF_A_TITLE = "If this line is a title, pass "

Line = tuple[int, bytes]


class _Record(NamedTuple):
    lines: list[Line]
    fields: list[str]
    problem: Exception | None = None

    @property
    def number(self) -> int:
        return self.lines[0][0]

    @property
    def is_blank(self) -> bool:
        return self.lines[0][1].strip(b" \r\n") == b""


class _Records:
    """Splits lines into records. After a broken one, its later lines can be read again."""

    def __init__(self, file: File, source: Iterator[Line], delimiter: str, is_spaced: bool = False) -> None:
        """If it `is_spaced`, the spaces after a delimiter are part of that."""
        self._file, self._source, self._delimiter, self._is_spaced = file, source, delimiter, is_spaced
        self._returned: deque[Line] = deque()
        self._taken: list[Line] = []
        self._size = 0
        self._reader = self._new_reader()

    def _new_reader(self) -> Iterator[list[str]]:
        texts = iter(self._next_line, None)
        return csv.reader(texts, delimiter=self._delimiter, skipinitialspace=self._is_spaced, strict=True)

    def _next_line(self) -> str | None:
        if (line := self._returned.popleft() if self._returned else next(self._source, None)) is None:
            return None
        self._taken.append(line)
        self._size += len(line[1])
        if self._size > files.MAX_RECORD_BYTES:
            raise self._file.too_long(self._taken[0][0])
        return line[1].decode(errors="surrogateescape")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Record:
        self._taken, self._size = [], 0
        limit = csv.field_size_limit(files.MAX_RECORD_BYTES)  # It belongs to the whole program.
        try:
            fields = next(self._reader)
        except csv.Error as error:
            return _Record(self._taken, [], error)
        finally:
            csv.field_size_limit(limit)
        return _Record(self._taken, fields)

    def read_again_after_first_line(self, record: _Record) -> None:
        self._returned.extendleft(reversed(record.lines[1:]))
        self._reader = self._new_reader()


def _sampled(file: File, sample: list[Line], delimiter: str) -> list[_Record]:
    return [record for record in _Records(file, iter(sample), delimiter) if not record.is_blank]


def _delimiter(file: File, sample: list[Line]) -> str:
    """The one that divides the header. If several do, the rows must agree with just one."""
    found = {delimiter: _sampled(file, sample, delimiter) for delimiter in _DELIMITERS}
    dividing = [delimiter for delimiter, records in found.items() if len(records[0].fields) > 1]
    if file.format == "tsv" and ("\t" in dividing or not dividing):
        return "\t"
    if len(dividing) < 2:
        return dividing[0] if dividing else ","
    fits = {each: sum(len(record.fields) == len(found[each][0].fields) for record in found[each]) for each in dividing}
    best = [delimiter for delimiter in dividing if fits[delimiter] == max(fits.values())]
    if len(best) > 1:
        choices = " or ".join(f"delimiter={delimiter!r}" for delimiter in best)
        raise file.error(sample[0][0], f"the columns could be divided in more than one way. Pass {choices}.")
    return best[0]


def _refuse_a_title(file: File, sample: list[Line], delimiter: str, is_certain: bool) -> None:
    """Below a title, most records have one width, and the first of those is the header."""
    width = len(_sampled(file, sample, delimiter)[0].fields)
    for each in [delimiter] if is_certain else dict.fromkeys([delimiter, *_DELIMITERS]):
        first, *rest = _sampled(file, sample, each)
        if len(rest) < 2:
            continue
        usual, count = Counter(len(record.fields) for record in rest).most_common(1)[0]
        below = list(dropwhile(lambda record: len(record.fields) != usual, rest))  # noqa: B023
        is_wider = usual > len(first.fields) or (each != delimiter and usual > width)
        if is_wider and count > 1 and 4 * count >= 3 * len(below) and 2 * count >= len(rest):
            raise file.error(
                first.number,
                f"this has fewer fields than the {usual} of the lines below, as a title has. If the header is line "
                f"{below[0].number}, pass skip_rows={below[0].number - 1}. If they are not meant to be divided by "
                f"{each!r}, pass the right delimiter=.",
            )


def _names(file: File, header: _Record) -> list[str]:
    """Spreadsheets leave columns without a name at the end."""
    if header.problem is not None:
        raise file.error(header.number, f"the header cannot be read ({header.problem}). Mend its quotes.")
    if (broken := _undecodable(file, header)) is not None:
        raise broken.error
    names = list(header.fields)
    while len(names) > 1 and not names[-1]:
        names.pop()
    if "" in names[1:]:  # pandas leaves that of its index, the first, empty.
        raise file.error(header.number, f"a column has no name. Name it. {_IF_A_TITLE}skip_rows={header.number}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise file.error(
            header.number,
            f"the column name {repeated[0]!r} is repeated, so one would be lost. Rename it. {_IF_A_TITLE}"
            f"skip_rows={header.number}.",
        )
    if missing := [name for name in file.options.columns or () if name not in names]:
        raise file.error(header.number, f"there is no column {missing[0]!r}. Choose columns= among {names}.")
    return names


def _undecodable(file: File, record: _Record) -> Broken | None:
    for number, data in record.lines:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            return lines.undecodable(file, number, data, error)
    return None


def rows(file: File) -> Iterator[Row]:
    with file.open() as stream:
        numbered = lines.numbered_lines(file, lines.chunks_of(file, stream))
        source: Iterator[Line] = (
            (number, data.removeprefix(codecs.BOM_UTF8) if number == 1 else data)
            for number, data in islice(numbered, file.options.skip_rows, None)
        )
        sample = list(islice(dropwhile(lambda line: not line[1].strip(), source), _SAMPLED_LINES))
        delimiter = file.options.delimiter
        if sample and (declared := _DECLARATION.fullmatch(sample[0][1])):
            delimiter, sample = delimiter or declared[1].decode("latin-1"), sample[1:]
        if any(data.strip() for _, data in sample):
            is_certain, delimiter = delimiter is not None, delimiter or _delimiter(file, sample)
            _refuse_a_title(file, sample, delimiter, is_certain)
            _, *later_names = _sampled(file, sample, delimiter)[0].fields or [""]
            is_spaced = bool(later_names) and all(name.startswith(" ") for name in later_names)
            records = _Records(file, chain(sample, source), delimiter, is_spaced)
            yield from _rows_below_header(file, _without_empty_end(records, delimiter), records, delimiter)


def _without_empty_end(records: _Records, delimiter: str) -> Iterator[_Record]:
    """A spreadsheet saves the empty rows below its table as delimiters alone."""
    empty: list[_Record] = []
    for record in records:
        if record.is_blank:
            continue
        if not record.lines[0][1].strip(delimiter.encode() + b"\r\n"):
            empty.append(record)
            continue
        yield from empty
        yield record
        empty = []


def _refuse_if_ambiguous(file: File, record: _Record, delimiter: str, widths: set[int]) -> None:
    """In TSV, quotation marks that are text may happen to pair up across lines."""
    if file.format != "tsv" or len(record.lines) == 1:
        return
    if all(data.count(delimiter.encode()) + 1 in widths for _, data in record.lines if data.strip()):
        raise file.error(
            record.number,
            f"a quotation mark here is closed on line {record.lines[-1][0]}, but each of those lines could be a row. "
            'If the marks are text, pass format="text" and split the lines yourself. If they enclose one field, pass '
            'format="csv".',
        )


def _ends_inside_a_field(file: File, record: _Record, delimiter: str, widths: set[int]) -> bool:
    """Whether the later lines of a broken record are its own. If it has only left a quote open, they are rows."""
    if len(record.lines) == 1 or b'"' not in record.lines[-1][1]:
        return False
    last = next(_Records(file, iter(record.lines[-1:]), delimiter))
    return last.problem is None and len(last.fields) not in widths


def _rows_below_header(file: File, wanted: Iterator[_Record], records: _Records, delimiter: str) -> Iterator[Row]:
    if (header := next(wanted, None)) is None:
        return
    names, is_first = _names(file, header), True
    widths = {len(names), len(header.fields)}
    for record in wanted:
        fields = record.fields
        if record.problem is None and len(fields) in widths:
            _refuse_if_ambiguous(file, record, delimiter, widths)
        elif file.format != "tsv" and _ends_inside_a_field(file, record, delimiter, widths):
            fields = []
        else:
            records.read_again_after_first_line(record)
            record = record._replace(lines=record.lines[:1])
            # Most TSV files know no quoting, so a quotation mark there may be text.
            text = record.lines[0][1].decode(errors="replace").rstrip("\r\n")
            fields = text.split(delimiter) if delimiter == "\t" and record.problem is not None else []
        if is_first and any(fields[len(names) :]):
            problem = f"a column has no name. Name it. {_IF_A_TITLE}skip_rows={record.number - 1}."
            raise file.error(header.number, problem)
        is_first = False
        if (broken := _undecodable(file, record) or _misshapen(file, record, fields, len(names))) is not None:
            yield Row(record.number, record.lines[0][1], broken)
        else:
            value = dict(zip(names, fields))
            yield Row(record.number, marshal.dumps(value, 2), value)


def _misshapen(file: File, record: _Record, fields: list[str], width: int) -> Broken | None:
    if len(fields) >= width and not any(fields[width:]):
        return None
    if record.problem is not None:
        problem = f"its quotes do not match ({record.problem})."
    else:
        problem = f"the header has {width} fields, and this has {len(record.fields)}."
    return file.broken(record.number, problem, record.lines[0][1].decode().rstrip("\r\n"))
