"""Values of torch, Pillow and Arrow, reduced to plainer ones. A library is imported only to rebuild its own values."""

import io
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from snapshot.formats.values import arrays
from snapshot.formats.values.limits import check_size, unsupported
from snapshot.formats.values.standard import Reduced

_ZONE_NAME = re.compile(r"[\w+-]+(?:/[\w+-]+)*")
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP")  # Their classes need nothing from the file once loaded.
_FILE_ATTRIBUTES = ("filename", "layers", "layer", "quantization", "_text")


def reduce(value: Any) -> Reduced | None:
    reducer = _REDUCERS.get(type(value).__module__.partition(".")[0])
    return reducer(value) if reducer else None


def _reduce_torch(value: Any) -> Reduced | None:
    torch = sys.modules["torch"]
    if type(value) is torch.Size:
        return "torch.size", tuple(value)
    if type(value) is torch.dtype:
        return "torch.dtype", str(value).removeprefix("torch.")
    if type(value) is torch.device:
        return "torch.device", str(value)
    if type(value).__module__ == "torch.return_types":
        return "torch.result", type(value).__name__, tuple(value)
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if type(value) is not torch.Tensor and value.layout != torch.strided:
        raise unsupported(value, " that is sparse")
    attributes, reduced = arrays.tensor_attributes(value), _reduce_tensor(torch, value)
    return ("torch.attributes", attributes, *reduced) if attributes else reduced


def _reduce_tensor(torch: Any, value: Any) -> Reduced:
    if value.layout == torch.sparse_coo:
        parts = value._indices(), value._values(), tuple(value.shape)
        return "torch.sparse", *parts, value.is_coalesced(), value.requires_grad
    if value.layout in (torch.sparse_csr, torch.sparse_csc):
        by_row = value.layout == torch.sparse_csr
        indices = (value.crow_indices(), value.col_indices()) if by_row else (value.ccol_indices(), value.row_indices())
        return "torch.compressed", by_row, *indices, value.values().detach(), tuple(value.shape), value.requires_grad
    bits, is_parameter = arrays.tensor_bits(value), type(value) is not torch.Tensor
    return "torch.tensor", bits, arrays.tensor_dtype(value), str(value.device), value.requires_grad, is_parameter


def _torch() -> Any:
    import torch

    return torch


def _tensor(bits: Any, dtype: str, device: str, requires_grad: bool, is_parameter: bool) -> Any:
    tensor = arrays.to_tensor(bits, dtype, device)
    return _torch().nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _sparse(indices: Any, values: Any, shape: tuple[int, ...], coalesced: bool, requires_grad: bool) -> Any:
    tensor = _torch().sparse_coo_tensor(indices, values, shape, check_invariants=True, is_coalesced=coalesced)
    return tensor.requires_grad_(requires_grad)


def _compressed(by_row: bool, starts: Any, indices: Any, values: Any, shape: Any, requires_grad: bool) -> Any:
    """Only bounds are checked. torch's own check wants sorted indices, which scikit-learn's are not."""
    batch = starts.dim() - 1
    major, minor = shape[batch : batch + 2] if by_row else reversed(shape[batch : batch + 2])
    fits = starts.shape == (*shape[:batch], major + 1) and values.shape == (*indices.shape, *shape[batch + 2 :])
    if not (
        fits
        and indices.shape[:-1] == starts.shape[:-1]
        and ((starts[..., 0] == 0) & (starts[..., -1] == indices.shape[-1]) & (starts.diff() >= 0).all(-1)).all()
        and ((indices >= 0) & (indices < minor)).all()
    ):
        raise ValueError("a sparse tensor's indices lie outside it")
    build = _torch().sparse_csr_tensor if by_row else _torch().sparse_csc_tensor
    return build(starts, indices, values, shape, check_invariants=False).requires_grad_(requires_grad)


def _with_attributes(attributes: dict[str, Any], builder: str, *arguments: Any) -> Any:
    tensor = BUILDERS[builder](*arguments)
    if not arrays.is_tensor(tensor):
        raise ValueError("only a tensor has attributes")
    vars(tensor).update(attributes)
    return tensor


def _torch_result(name: str, values: tuple[Any, ...]) -> Any:
    cls = vars(_torch().return_types)[name]
    if not (isinstance(cls, type) and issubclass(cls, tuple)):
        raise ValueError(f"{name!r} is not a torch result")
    return cls(values)


def _torch_dtype(name: str) -> Any:
    dtype = vars(_torch())[name]
    if not isinstance(dtype, _torch().dtype):
        raise ValueError(f"{name!r} is not a torch type")
    return dtype


def has_frames(image: Any) -> bool:
    """Whether it is known to have several. Asking a GIF would seek in it, and so undo edits.

    Cameras save an ordinary photo as MPO when they add a preview to it.
    """
    return bool(vars(image).get("is_animated")) and image.format != "MPO"


def _reduce_pillow(value: Any) -> Reduced | None:
    if type(value).__name__ == "IFDRational":
        return "pillow.rational", value.numerator, value.denominator
    if type(value).__name__ == "iTXt":
        return "pillow.text", str(value), value.lang, value.tkey
    if not isinstance(value, sys.modules["PIL.Image"].Image):
        return None
    check_size(value.width * value.height * len(value.getbands()))
    pixels = value.tobytes()
    palette = None
    if value.mode in ("P", "PA") and value.palette is not None:
        palette = value.palette.mode, bytes(value.getpalette(value.palette.mode))
    parts = value.mode, value.size, pixels, palette, dict(value.info), value.format
    if type(value).format in _FILE_FORMATS:
        return "pillow.file", {name: vars(value)[name] for name in _FILE_ATTRIBUTES if name in vars(value)}, *parts
    return "pillow.image", *parts


def _image(mode: str, size: tuple[int, int], pixels: bytes, palette: Any, info: Any, file_format: str | None) -> Any:
    from PIL import Image

    if size[0] * size[1] > 8 * len(pixels):
        raise ValueError("an image is larger than its pixels")
    image = Image.frombytes(mode, size, pixels)
    if palette is not None:
        image.putpalette(palette[1], palette[0])
    image.info, image.format = info, file_format
    return image


@cache
def _blank_file(file_format: str) -> bytes:
    from PIL import Image

    if file_format not in _FILE_FORMATS:
        raise ValueError(f"{file_format!r} is not a known image format")
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), file_format)
    return file.getvalue()


def _image_file(attributes: dict[str, Any], *parts: Any) -> Any:
    """An image of the class that `Image.open` gives, which only opening a file sets up properly."""
    from PIL import Image

    plain = _image(*parts)
    image = Image.open(io.BytesIO(_blank_file(plain.format)), formats=[plain.format])
    image.load()
    vars(image).update(vars(plain), **{name: attributes[name] for name in _FILE_ATTRIBUTES if name in attributes})
    return image


def _rational(numerator: Any, denominator: int) -> Any:
    from PIL.TiffImagePlugin import IFDRational

    return IFDRational(numerator, denominator)


def _png_text(text: str, language: str | None, key: str | None) -> Any:
    from PIL.PngImagePlugin import iTXt

    return iTXt(text, language, key)


def _reduce_arrow(value: Any) -> Reduced | None:
    pa = sys.modules["pyarrow"]
    if isinstance(value, pa.RecordBatch | pa.Table):
        kind, table = type(value).__name__, value
    elif isinstance(value, pa.ChunkedArray):
        kind, table = "ChunkedArray", pa.Table.from_arrays([value], [""])
    elif isinstance(value, pa.Array):
        kind, table = "Array", pa.RecordBatch.from_arrays([value], [""])
    else:
        return None
    check_size(table.nbytes)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return "arrow", kind, sink.getvalue().to_pybytes()


def _arrow(kind: str, stream: bytes) -> Any:
    import pyarrow as pa

    reader = pa.ipc.open_stream(pa.py_buffer(stream))
    table = reader.read_next_batch() if kind in ("RecordBatch", "Array") else reader.read_all()
    table.validate(full=True)
    return table.column(0) if kind.endswith("Array") else table


def _reduce_pytz(value: Any) -> Reduced | None:
    """Time zones of pytz, which pandas 2 attaches to its timestamps."""
    pytz = sys.modules["pytz"]
    if not isinstance(value, pytz.BaseTzInfo) or value.zone is None:
        return None
    return "pytz", value.zone, *((value._utcoffset, value._dst, value._tzname) if hasattr(value, "_tzinfos") else ())


def _pytz(name: str, *offsets: Any) -> Any:
    import pytz  # type: ignore[import-untyped, import-not-found, unused-ignore]

    zone: Any = pytz.timezone(name)
    return zone._tzinfos[offsets] if offsets else zone


def _reduce_dateutil(value: Any) -> Reduced | None:
    """The time zones that `dateutil.parser.parse` attaches."""
    kind = type(value).__name__
    if kind in ("tzutc", "tzlocal"):
        return "dateutil", kind
    if kind == "tzoffset":
        return "dateutil", kind, value.tzname(None), value.utcoffset(None)
    if kind == "tzfile" and _ZONE_NAME.fullmatch(name := value._filename.rpartition("zoneinfo/")[2]):
        return ("dateutil", kind, name) if _dateutil(kind, name) == value else None
    return None


def _dateutil(kind: str, *arguments: Any) -> Any:
    from dateutil import tz  # type: ignore[import-untyped, import-not-found, unused-ignore]

    if kind != "tzfile":
        return {"tzutc": tz.tzutc, "tzlocal": tz.tzlocal, "tzoffset": tz.tzoffset}[kind](*arguments)
    if not _ZONE_NAME.fullmatch(arguments[0]) or (zone := tz.gettz(arguments[0])) is None:
        raise ValueError(f"{arguments[0]!r} is not a known time zone")
    return zone


_REDUCERS = {
    "torch": _reduce_torch,
    "PIL": _reduce_pillow,
    "pyarrow": _reduce_arrow,
    "pytz": _reduce_pytz,
    "dateutil": _reduce_dateutil,
}

BUILDERS: dict[str, Callable[..., Any]] = {
    "torch.tensor": _tensor,
    "torch.sparse": _sparse,
    "torch.attributes": _with_attributes,
    "torch.size": lambda sizes: _torch().Size(sizes),
    "torch.dtype": _torch_dtype,
    "torch.device": lambda name: _torch().device(name),
    "torch.compressed": _compressed,
    "torch.result": _torch_result,
    "pillow.image": _image,
    "pillow.file": _image_file,
    "pillow.rational": _rational,
    "pillow.text": _png_text,
    "arrow": _arrow,
    "pytz": _pytz,
    "dateutil": _dateutil,
}
