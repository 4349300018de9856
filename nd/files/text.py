"""Arrays from tables in text, and from iterators."""

import codecs
import functools
import inspect
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from types import EllipsisType
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import COMPLEX64, FLOAT32, FLOAT64, DType, as_dtype, dtype_kind, is_bfloat16, is_numeric
from glueball.nd.core.asarray import array, as_array, from_host
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.whole_numbers import is_safe, require_kept
from glueball.pyx.array import ndarray

# Digits and signs with no word among them, and which are no date or time.
_MEANT_AS_NUMBERS = re.compile(r"(?!.*\d([-/:]|\.\d+\.)\d)(?=.*\d)[\W\deE]+")


def _without_mark(lines: Iterable[Any]) -> Iterator[Any]:
    """A stream that the caller opened may still start with the byte order mark of Excel's 'CSV UTF-8'."""
    for line in lines:
        yield line.removeprefix("\ufeff") if isinstance(line, str) else line


class _Table:
    """Text that one of NumPy's readers can parse, and then parse once more."""

    def __init__(self, reader: Callable[..., Any], source: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        options = inspect.signature(reader).bind(source, None, *args, **options).arguments
        del options["fname"], options["dtype"]
        encoding = options.get("encoding")
        if encoding is None or (encoding != "bytes" and codecs.lookup(encoding).name == "utf-8"):
            options["encoding"] = "utf-8-sig"
        is_path = isinstance(source, str | os.PathLike)
        self.name, self._read = reader.__name__, functools.partial(reader, **options)
        sources: tuple[Any, ...] = (source, source) if is_path else itertools.tee(_without_mark(source))
        self._source, self._again = sources

    def values(self, dtype: DType | None) -> NDArray[Any]:
        dtype = FLOAT64 if is_bfloat16(dtype) else dtype  # which NumPy cannot parse
        values: NDArray[Any] = self._read(self._source, dtype)
        if isinstance(values, numpy.ma.MaskedArray) or not is_numeric(values.dtype):
            raise TypeError(f"{self.name}: an array holds numbers of one dtype, without names or a mask; use NumPy's")
        return values

    @functools.cached_property
    def cells(self) -> NDArray[Any]:
        as_text = object if self.name == "loadtxt" else str  # for `str`, loadtxt warns of every comment
        return numpy.array(self._read(self._again, as_text), str)


def _in_single_precision(table: _Table, values: NDArray[Any], device: Device) -> ndarray:
    dtype = {"f": FLOAT32, "c": COMPLEX64}.get(dtype_kind(values.dtype)) or as_dtype(values.dtype)
    if not is_safe(values, dtype):
        require_kept(table.name, values, dtype)
        require_kept(table.name, _written_in_full(values.real, table.cells), dtype, as_written=True)
    return from_host(values, dtype, device)


def _written_in_full(values: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
    """The numbers whose every digit is meant. 3e11 is a measure, but 2.0240101e+07 is how `savetxt` writes a date."""
    is_plain = numpy.strings.find(numpy.strings.lower(cells), "e") < 0
    is_large = (abs(values) > 2**24) & (abs(values) < 2**53)
    long = [x for x in values[is_large & ~is_plain].tolist() if float(str(numpy.float32(x))) != x]
    return numpy.append(values[is_plain], long)


def _require_read(table: _Table, values: NDArray[Any]) -> None:
    """NumPy makes a gap of whatever it cannot parse, which suits words but not numbers in another spelling."""
    is_gap = values == -1 if values.dtype.kind in "iu" else values != values
    for cell in numpy.strings.strip(table.cells[is_gap]).tolist() if is_gap.any() else ():
        if _MEANT_AS_NUMBERS.fullmatch(cell) and not re.fullmatch(r"-1(\.0*)?", cell):
            raise ValueError(
                f"genfromtxt: cannot read {cell!r} as {values.dtype}; check the delimiter, pass converters, use "
                "loadtxt with quotechar for quoted cells, or pass loose=True to make it a gap"
            )


@accepts_ctx
def loadtxt(
    fname: Any,
    dtype: DTypeLike | None = None,
    *args: Any,
    device: Device | None = None,
    **options: Any,
) -> ndarray:
    """A table of numbers from text, by default UTF-8, with the options of `numpy.loadtxt`.

    Without `dtype` it is float32, and a whole number that this cannot hold is a ValueError.
    """
    stop_tracing("it reads a file")
    table, place = _Table(numpy.loadtxt, fname, args, options), chosen_device(device)
    if dtype is None:
        return _in_single_precision(table, table.values(FLOAT64), place)
    return from_host(table.values(as_dtype(dtype)), as_dtype(dtype), place)


@accepts_ctx
def genfromtxt(
    fname: Any,
    dtype: DTypeLike | EllipsisType | None = ...,
    *args: Any,
    device: Device | None = None,
    **options: Any,
) -> ndarray:
    """`loadtxt` for text that may have gaps, with the options of `numpy.genfromtxt`.

    With `dtype=None` the text decides between bools, int64, float32 and complex64. Empty cells and words are gaps,
    but digits that cannot be read, as in '1;2', are a ValueError unless `loose=True`.
    """
    stop_tracing("it reads a file")
    table, place = _Table(numpy.genfromtxt, fname, args, options), chosen_device(device)
    parsed_as = FLOAT64 if dtype is ... else dtype
    values = table.values(None if parsed_as is None else as_dtype(parsed_as))
    if "loose" not in options:
        _require_read(table, values)
    if dtype is None or dtype is ...:
        return _in_single_precision(table, values, place)
    return from_host(values, as_dtype(dtype), place)


@accepts_ctx
def fromiter(
    iter: Iterable[Any], dtype: DTypeLike | None = None, count: int = -1, *, device: Device | None = None
) -> ndarray:
    """A vector of the numbers that an iterable gives, or of the first `count`; float32 by default."""
    stop_tracing("it takes numbers from an iterator")
    items, place = numpy.fromiter(iter, object, count).tolist(), chosen_device(device)
    if any(getattr(item, "ndim", 0) or isinstance(item, list | tuple) for item in items):
        raise ValueError("fromiter: each item must be one number; join arrays with np.stack")
    # 0-d arrays among the items stay on the tape.
    return as_array(items, FLOAT32, place) if dtype is None else array(items, dtype, place)
