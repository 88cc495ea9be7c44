"""Tar files of samples, as WebDataset has them: `7.jpg` and `7.cls` in a row are one record."""

import marshal
import posixpath
import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.sources import files
from snapshot.sources.files import File, Row

_KEY = "__key__"


class _TarMember(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """`tarfile` takes any bad header but the first for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def rows(file: File) -> Iterator[Row]:
    number = 0
    try:
        for number, sample in islice(enumerate(_samples(file), 1), file.options.skip_rows, None):
            yield Row(number, xxh3_128_digest(marshal.dumps(sample, 2)), sample)
    except tarfile.TarError as error:
        remedy = "Fetch the file again, or pass the right format=."
        raise file.error(number + 1, f"the archive is cut short or damaged ({error}). {remedy}") from None


def _samples(file: File) -> Iterator[dict[str, Any]]:
    sample: dict[str, Any] = {}
    seen, size = set[str](), 0
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|", tarinfo=_TarMember) as archive:
        while (member := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            folder, name = posixpath.split(member.name)
            stem, _, ending = name.partition(".")
            if member.isdir() or not stem or not ending:
                continue
            key, ending = posixpath.join(folder, stem), ending.lower()
            if key != sample.get(_KEY):
                if sample:
                    yield sample
                if key in seen:
                    remedy = "Pack the archive again with `tar --sort=name`."
                    raise file.error(len(seen) + 1, f"the files of the sample {key!r} do not lie together. {remedy}")
                seen.add(key)
                sample, size = {_KEY: key}, 0
            if ending in sample or not member.isfile():
                problem = "comes twice" if member.isfile() else "is a link, and no file"
                remedy = "Pack the archive again, with `tar --dereference --hard-dereference` for links."
                raise file.error(len(seen), f"{member.name!r} {problem}. {remedy}")
            if (size := size + member.size) > files.MAX_RECORD_BYTES:
                raise file.too_long(len(seen))
            sample[ending] = archive.extractfile(member).read()  # type: ignore[union-attr]
        while stream.read(1 << 20):  # The checksum of a compressed file is at its end.
            pass
    if sample:
        yield sample
