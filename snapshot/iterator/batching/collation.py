"""Defines a batch: the element's structure, with numbers and arrays of one shape stacked and other leaves as lists."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import EXACT_IN_FLOAT, Refusal
from snapshot.formats.wire import Array
from snapshot.readers.summary import brief

_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_UNPADDED = "OSUTmM"  # Kinds of dtype.


class Padding(NamedTuple):
    value: Any  # A number, None, or a dict of those that applies at any depth, by key.
    multiple: int = 1

    def of(self, key: Any) -> "Padding":
        return self._replace(value=self.value.get(key, self.value)) if isinstance(self.value, Mapping) else self

    @property
    def applies(self) -> bool:
        return self.value is not None and not isinstance(self.value, Mapping)

    def rounded(self, length: Any) -> Any:
        return length + -length % self.multiple


def filler_of(pad: Padding, dtype: np.dtype[Any], place: str) -> Array | None:
    if not pad.applies or dtype.kind in _UNPADDED or dtype.names:
        return None
    with np.errstate(all="ignore"), suppress(OverflowError):
        value = np.asarray(pad.value).astype(dtype)
        if dtype.kind not in "biu" or value == pad.value:
            return value
    raise UsageError(f"pad={pad.value!r} does not fit the {dtype} values of {place}. Give that key a pad of its own.")


def collate(values: list[Any], pad: Padding, place: str, numbers: Array) -> Any:
    """The batch of `values`, which lie at `place` in the elements with these `numbers`."""
    kinds, first = set(map(type, values)), values[0]
    if type(None) in kinds or kinds <= {str, bytes}:
        return values
    if all(map(_is_number, kinds)):
        return _stack_numbers(values, kinds)
    if kinds <= {np.ndarray, np.memmap}:
        return _stack_arrays(values if kinds == {np.ndarray} else list(map(np.asarray, values)), pad, place, numbers)
    if len(kinds) == 1 and arrays.is_tensor(first):
        return _stack_tensors(values, pad, place, numbers)
    if len(kinds) == 1 and isinstance(first, np.generic) and first.dtype.kind not in "SU":
        return np.array(values, first.dtype) if len({value.dtype for value in values}) == 1 else values
    if kinds == {list}:
        if (
            not place
            and len(set(map(type, first))) > 1
            and len(set(map(len, values))) == 1
            and not set(map(type, first)) <= _NUMBERS.keys()
        ):
            return list(collate(list(map(tuple, values)), pad, place, numbers))  # [image, label]
        return _pad_lists(values, pad, place)
    if pad.applies and len(kinds) > 1 and (alike := _of_one_kind(values)) is not None:
        stacked = collate(alike, pad, place, numbers)
        return values if stacked is alike else stacked
    parts = [records.split(value) for value in values]
    if not any(parts):
        return values
    return _containers(values, parts, pad, place, numbers)


def _of_one_kind(values: list[Any]) -> list[Any] | None:
    """Lists of numbers among arrays become arrays, and both among tensors become tensors."""
    torch, alike = sys.modules.get("torch"), []
    tensor = torch.Tensor if torch and any(type(value) is torch.Tensor for value in values) else None
    for value in values:
        if type(value) is list and all(map(_is_number, kinds := set(map(type, value)) or {int})):
            value = _stack_numbers(value, kinds)
        if type(value) in (np.ndarray, np.memmap):
            try:
                value = sys.modules["torch"].from_numpy(value.copy()) if tensor else np.asarray(value)
            except (TypeError, ValueError):  # Torch lacks that type.
                return None
        elif type(value) is not tensor:
            return None
        alike.append(value)
    return alike


def _containers(values: list[Any], parts: list[Any], pad: Padding, place: str, numbers: Array) -> Any:
    rows, record = [], parts[0] and parts[0][0]
    for index, part in enumerate(parts):
        if part is None or record is None:
            raise _mismatch(values, next(i for i, p in enumerate(parts) if bool(p) != bool(record)), place, numbers)
        own, children = part
        is_same_kind = (own.kind, own.cls) == (record.kind, record.cls)
        if is_same_kind and own.keys == record.keys:
            rows.append(children)
        elif is_same_kind and set(own.keys) == set(record.keys):
            by_key = dict(zip(own.keys, children))
            rows.append([by_key[key] for key in record.keys])
        else:
            raise _mismatch(values, index, place, numbers)
    columns = [
        collate(list(column), pad.of(key), f"{place}[{key!r}]", numbers) for key, column in zip(record.keys, zip(*rows))
    ]
    return records.builder(record, Resolver([type(values[0])]))(columns)


def _mismatch(values: list[Any], other: int, place: str, numbers: Array) -> UsageError:
    shown = [
        f"\n  element {numbers[i]}{place}: "
        + (f"an array of shape {tuple(v.shape)}" if hasattr(v, "shape") else brief(v))
        for i, v in ((0, values[0]), (other, values[other]))
    ]
    return UsageError(
        f"These cannot be in one batch. Give them one structure, with transform= if need be:{''.join(shown)}"
    )


def _is_number(kind: type) -> bool:
    return kind in _NUMBERS or (issubclass(kind, np.number | np.bool_) and not issubclass(kind, np.timedelta64))


def _promoted(values: list[Array]) -> list[Array] | None:
    """Arrays of several types as one, if that changes no value. The type of an empty array counts for nothing."""
    dtypes = {value.dtype for value in values if value.size} or {value.dtype for value in values}
    kinds = {dtype.kind for dtype in dtypes}
    if not (kinds <= set("iufc") or kinds in ({"b"}, {"U"}, {"S"})):
        return None
    common = np.result_type(*dtypes)
    if common.kind in "fc":
        integers = (value for value in values if value.dtype.kind in "iu" and value.size)
        if any(max(-int(value.min()), int(value.max())) > EXACT_IN_FLOAT for value in integers):
            return None
    return [value.astype(common, copy=False) if value.size else np.empty(value.shape, common) for value in values]


def _promoted_tensors(values: list[Any]) -> list[Any] | None:
    dtypes = {value.dtype for value in values if value.numel()} or {value.dtype for value in values}
    torch = sys.modules["torch"]
    if len(dtypes) > 1 and torch.bool in dtypes:
        return None
    with suppress(RuntimeError):  # Torch has no common type for some.
        common = reduce(torch.promote_types, dtypes)
        promoted = [value.to(common) for value in values]
        if all(((a.to(b.dtype) == b) | (b != b)).all() for a, b in zip(promoted, values)):
            return promoted
    return None


def _stack_numbers(values: list[Any], kinds: set[type]) -> Any:
    """A list where an array would change a value."""
    if not kinds <= _NUMBERS.keys():
        if len(kinds) == 1:
            return np.array(values)
        promoted = _promoted(list(map(np.asarray, values)))
        return values if promoted is None else np.array(promoted)
    if kinds == {int, float} and all(abs(value) <= EXACT_IN_FLOAT for value in values if type(value) is int):
        kinds = {float}
    try:
        return np.array(values, _NUMBERS[next(iter(kinds))]) if len(kinds) == 1 else values
    except OverflowError:
        return values


def _pad_lists(values: list[list[Any]], pad: Padding, place: str) -> Any:
    if not pad.applies:
        return values
    flat = [item for value in values for item in value]
    kinds = set(map(type, flat)) or {int}
    numbers = _stack_numbers(flat, kinds) if all(map(_is_number, kinds)) else None
    if not isinstance(numbers, np.ndarray):
        return values
    lengths = np.array(list(map(len, values)))
    filler = filler_of(pad, numbers.dtype, place or "the element") if flat else 0
    matrix = np.full((len(values), pad.rounded(lengths.max())), filler, numbers.dtype)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = numbers
    return matrix


def _stack_tensors(values: list[Any], pad: Padding, place: str, numbers: Array) -> Any:
    """One tensor has room for one set of attributes. A subclass, such as MONAI's, keeps its own under any name."""
    if type(values[0]) is not sys.modules["torch"].Tensor and any(map(vars, values)):
        return values
    first, *others = map(arrays.tensor_attributes, values)
    if (first or any(others)) and not all(_are_equal(first, other) for other in others):
        return values
    stacked = _stack_arrays(values, pad, place, numbers)
    if first and stacked is not values:
        vars(stacked).update(first)
    return stacked


def _are_equal(a: Any, b: Any) -> bool:
    with suppress(Refusal):
        return encode(a) == encode(b)
    return False


def _stack_arrays(values: list[Any], pad: Padding, place: str, numbers: Array) -> Any:
    first, shapes = values[0], {tuple(value.shape) for value in values}
    is_tensor = arrays.is_tensor(first)
    if any(value.dtype != first.dtype for value in values):
        if len(shapes) > 1 and not pad.applies:
            return values
        promoted = _promoted_tensors(values) if is_tensor else _promoted(values)
        return values if promoted is None else _stack_arrays(promoted, pad, place, numbers)
    # A sequence is padded to the multiple in any case, and an array of more axes along those that differ.
    shape = [pad.rounded(max(sizes)) if first.ndim == 1 or len(set(sizes)) > 1 else sizes[0] for sizes in zip(*shapes)]
    may_be_padded = pad.applies and (is_tensor or (first.dtype.kind not in _UNPADDED and not first.dtype.names))
    if len(shapes) == 1 and (shape == list(first.shape) or not may_be_padded):
        return sys.modules["torch"].stack(values) if is_tensor else np.stack(values, dtype=first.dtype)
    return _padded(values, shape, pad, place, numbers)


def _padded(values: list[Any], shape: list[int], pad: Padding, place: str, numbers: Array) -> Any:
    """Of arrays or tensors of one dtype, each to `shape`. Without a number to pad with, they stay a list."""
    first = values[0]
    dtype, is_tensor = first.dtype, arrays.is_tensor(first)
    if is_tensor:
        dtype = arrays.tensor_carrier("float64" if first.is_floating_point() else arrays.tensor_dtype(first))
    if (filler := filler_of(pad, dtype, place or "the element")) is None:
        return values
    for index, value in enumerate(values):
        if value.ndim != first.ndim:
            raise _mismatch(values, index, place, numbers)
    shape = [len(values), *shape]
    if is_tensor:  # Cast as an array's is, where a pad past the range of a float becomes infinite.
        padded = first.new_empty(shape).copy_(sys.modules["torch"].from_numpy(filler))
    else:
        padded = np.full(shape, filler, dtype)
    for row, value in zip(padded, values):
        row[tuple(map(slice, value.shape))] = value
    return padded
