"""Arrays to and from NumPy's files, and from text."""

import codecs
import importlib
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device, chosen_device, cpu
from glueball.backends.dtypes import FLOAT64, for_numpy, is_numeric
from glueball.nd import files
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.whole_numbers import is_safe
from glueball.nd.files import Entry, File, npy
from glueball.pyx.array import allocate, ndarray

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".lzma": "lzma"}


def _values(name: str, array: ArrayLike) -> ndarray | NDArray[Any]:
    if isinstance(array, numpy.ndarray) and is_numeric(array.dtype):
        return array
    try:
        return as_array(array, device=cpu())
    except TypeError as error:
        raise TypeError(f"{name}: {error}. To save several arrays, use savez(file, *arrays, **named)") from None


def array_from(entry: Entry, device: Device) -> ndarray:
    """Read straight into the array's memory, unless that is a GPU's."""
    entry.require_readable()
    array = allocate(entry.shape, entry.dtype, device if device.device_type == "cpu" else cpu())
    entry.fill(array._host())
    return array.to_device(device)


def save(file: File, arr: ArrayLike) -> None:
    """Write one array in the .npy format, to exactly this path or to a binary file. A path is replaced atomically."""
    stop_tracing("it writes a file")
    npy.write_npy(file, _values("save", arr))


def _named(caller: str, args: tuple[ArrayLike, ...], kwds: dict[str, ArrayLike]) -> files.Arrays:
    stop_tracing("it writes a file")
    numbered = {f"arr_{number}": array for number, array in enumerate(args)}
    if taken := sorted(numbered.keys() & kwds.keys()):
        raise ValueError(f"{caller}: {taken[0]} is the name of a positional array; choose another")
    return {name: _values(caller, array) for name, array in (numbered | kwds).items()}


def savez(file: File, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """Write arrays in the .npz format, as `save` does one. Those without a name are `arr_0`, `arr_1` and so on."""
    files.write_npz(file, _named("savez", args, kwds))


def save_safetensors(file: File, arrays: Mapping[str, ArrayLike]) -> None:
    """Write a dict of arrays in the safetensors format, as `save` does one array."""
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise TypeError(f"save_safetensors: expected a dict of arrays with strings as keys, not {arrays!r:.200}")
    files.write_safetensors(file, _named("save_safetensors", (), dict(arrays)))


@accepts_ctx
def load(file: File, *, allow_pickle: bool = False, device: Device | None = None, keep_bfloat16: bool = False) -> Any:
    """The array in an npy file, or a dict of those in an npz or safetensors file. Nothing is ever unpickled.

    The content decides the format. An index of shards gives a dict too, as does MXNet's binary list unless it has no
    names. Members of an npz file that are not numbers, such as text, are left out.

    Dtypes are kept, except that floats of 8 and 4 bits become float32. So does bfloat16 that another library has saved,
    unless `keep_bfloat16` is true.
    """
    if allow_pickle:
        raise ValueError("load: arrays cannot hold objects, so allow_pickle must be False; use numpy.load")
    stop_tracing("it reads a file")
    place = chosen_device(device)
    with files.opened(file, allow_single=True) as contents:
        arrays = {
            name: array_from(x.as_stored() if keep_bfloat16 else x, place) for name, x in contents.numbers().items()
        }
    if contents.is_single:
        return arrays.popitem()[1]
    return list(arrays.values()) if contents.is_list else arrays


class Archive(dict[str, ndarray]):
    """The arrays of a .npz file: a dict that also has `files`, `close` and `with`, as NumPy's result does."""

    @property
    def files(self) -> list[str]:
        """The arrays' names."""
        return list(self)

    def close(self) -> None:
        """Does nothing, since the file is read and closed already."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@accepts_ctx
def load_as_archive(
    file: File, *, allow_pickle: bool = False, device: Device | None = None, keep_bfloat16: bool = False
) -> Any:
    """`npx.load`, except that the dict from a .npz file has `files` and works in a `with` statement, as in NumPy."""
    loaded = load(file, allow_pickle=allow_pickle, keep_bfloat16=keep_bfloat16, device=device)
    return Archive(loaded) if isinstance(loaded, dict) else loaded


def _with_suffix(file: File, suffix: str) -> File:
    return os.fsdecode(file).removesuffix(suffix) + suffix if isinstance(file, str | os.PathLike) else file


def save_with_suffix(file: File, arr: ArrayLike, allow_pickle: bool = False) -> None:
    """`npx.save`, except that a path gets '.npy' if it lacks that, as in NumPy. No array needs `allow_pickle`."""
    save(_with_suffix(file, ".npy"), arr)


def savez_with_suffix(file: File, *args: ArrayLike, allow_pickle: bool = False, **kwds: ArrayLike) -> None:
    """`npx.savez`, except that a path gets '.npz' if it lacks that, as in NumPy. No array needs `allow_pickle`."""
    savez(_with_suffix(file, ".npz"), *args, **kwds)


def savez_compressed(file: File, *args: ArrayLike, allow_pickle: bool = False, **kwds: ArrayLike) -> None:
    """`savez` with each array compressed."""
    files.write_npz(_with_suffix(file, ".npz"), _named("savez_compressed", args, kwds), compressed=True)


def savetxt(fname: Any, X: ArrayLike, *args: Any, **options: Any) -> None:
    """Write a table as text, with the options of `numpy.savetxt`. A path is replaced atomically."""
    stop_tracing("it writes a file")
    table = X if isinstance(X, ndarray) else numpy.asarray(X)
    if is_numeric(table.dtype):
        with files.snapshot(fname, {"X": table}) as frozen:
            table = for_numpy(frozen["X"].read())
    if table.dtype.kind in "iu" and not args and not is_safe(numpy.asarray(table), FLOAT64):
        options.setdefault("fmt", "%d")  # NumPy's default goes through float64
    if not isinstance(fname, str | os.PathLike):
        return numpy.savetxt(fname, table, *args, **options)
    encoding = options.get("encoding") or "utf-8"
    module = _COMPRESSORS.get(os.path.splitext(fname)[1])
    with files.replacing(fname) as stream:
        if module is None:
            return numpy.savetxt(codecs.getwriter(encoding)(stream), table, *args, **options)
        with importlib.import_module(module).open(stream, "wt", encoding=encoding) as compressing:
            numpy.savetxt(compressing, table, *args, **options)
