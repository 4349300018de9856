"""Moves values between a block's parameters and named arrays, all or nothing."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.blocks.parameter import Parameter
from glueball.blocks.readers import KEY_TRANSLATORS
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.blocks.resuming.archive import DOCUMENT
from glueball.nd import files
from glueball.nd.device import cpu
from glueball.nd.dtypes import DType, as_dtype
from glueball.nd.exchange.saving import array_from
from glueball.nd.files import Entry, File
from glueball.nd.modes import stop_tracing, unrecorded
from glueball.nd.ops.creation import from_host
from glueball.pyx.array import ndarray

# What is left of a load once everything has been checked and read. It cannot fail for anything in the file.
Commit: TypeAlias = Callable[[], None]

_MOST_COMPARISONS = 50_000  # of names, so that a wholly wrong file is refused quickly too


def arrays_by_path(parameters: Mapping[str, Parameter], deduplicate: bool) -> dict[str, ndarray]:
    stop_tracing("it saves parameters")
    arrays, seen = {}, set()
    for path, parameter in parameters.items():
        if not (deduplicate and parameter in seen):
            try:
                arrays[path] = parameter._merged()
            except RuntimeError as error:
                raise type(error)(f"cannot save '{path}': {error}") from None
        seen.add(parameter)
    return arrays


def values_by_path(parameters: Mapping[str, Parameter], deduplicate: bool) -> dict[str, NDArray[Any]]:
    return {path: array._read() for path, array in arrays_by_path(parameters, deduplicate).items()}


class LoadOptions(NamedTuple):
    device: Devices = None
    ctx: Devices = None
    allow_missing: bool = False
    ignore_extra: bool = False
    cast_dtype: bool = False
    dtype_source: str = "current"


def missing_lines(names: Iterable[str], others: Collection[str]) -> Iterator[str]:
    """Says that each name is missing, and which of the others is most like it."""
    for number, name in enumerate(names):
        nearest = difflib.get_close_matches(name, others, 1) if number * len(others) < _MOST_COMPARISONS else []
        yield f"'{name}' is missing" + "".join(f" (nearest: '{other}')" for other in nearest)


def require_fit(source: str, target: str, problems: Iterable[str]) -> None:
    if listed := "\n  ".join(problems):
        raise ValueError(f"{source} does not fit the {target}, which is unchanged:\n  {listed}")


def load_file(parameters: Mapping[str, Parameter], file: File, options: LoadOptions) -> None:
    with files.opened(file) as contents:
        load_entries(parameters, contents.entries, file, options)


def load_entries(
    parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], file: File, options: LoadOptions
) -> None:
    if DOCUMENT in entries and DOCUMENT not in parameters:
        remedy = "use gluon.utils.load_checkpoint or Trainer.load_states"
        raise ValueError(f"{files.name_of(file)} holds a checkpoint or trainer states; {remedy}")
    _load(parameters, entries, files.name_of(file), options)


def load(parameters: Mapping[str, Parameter], arrays: Mapping[str, Any], source: str, options: LoadOptions) -> None:
    _load(parameters, {path: _entry_of(value) for path, value in arrays.items()}, source, options)


def _entry_of(value: Any) -> Entry:
    array = value._merged() if isinstance(value, Parameter) else value
    array = array if isinstance(array, ndarray) else numpy.asarray(array)
    dtype = array.dtype.newbyteorder("=")
    return Entry(array.shape, dtype, dtype.name, lambda out: numpy.copyto(out, numpy.asarray(array)))


def _load(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], source: str, options: LoadOptions) -> None:
    if options.dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', not {options.dtype_source!r}")
    stop_tracing("it loads parameters")
    for translate in KEY_TRANSLATORS if entries.keys() - parameters.keys() else ():
        try:
            entries = translate(parameters, entries)
        except ValueError as error:
            require_fit(source, "block", [str(error)])
    require_fit(source, "block", mismatches(parameters, entries, options))
    staged(parameters, entries, options)()


def _first_paths(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry]) -> dict[Parameter, str]:
    paths: dict[Parameter, str] = {}
    for path, parameter in parameters.items():
        if path in entries:
            paths.setdefault(parameter, path)
    return paths


def mismatches(
    parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], options: LoadOptions, hints: bool = True
) -> Iterator[str]:
    """Reads no values, except to compare those of a shared parameter. `hints` name the options that would help."""
    extra, first_paths = [path for path in entries if path not in parameters], _first_paths(parameters, entries)
    if not options.allow_missing:
        missing = [path for path, parameter in parameters.items() if parameter not in first_paths]
        hint = "; pass allow_missing=True to keep it as it is" * hints
        yield from (line + hint for line in missing_lines(missing, list(map(str, extra))))
    for path, parameter in parameters.items():
        if (entry := entries.get(path)) is None:
            continue
        if not parameter._allows(entry.shape):
            yield f"'{path}' has shape {entry.shape}, but the parameter has {parameter.shape}"
        if entry.dtype.kind not in ("biufc" if parameter.dtype.kind == "c" else "biuf"):
            yield f"'{path}' holds {entry.dtype}, which a parameter of {parameter.dtype} cannot take"
        elif entry.dtype != parameter.dtype and not options.cast_dtype:
            hint = "; pass cast_dtype=True" * hints
            yield f"'{path}' is {entry.stored_as}, but the parameter is {parameter.dtype}{hint}"
        elif (first := first_paths[parameter]) != path and not _are_equal(entry, entries[first]):
            yield f"'{path}' and '{first}' differ, but are one shared parameter"
    if not options.ignore_extra:
        yield from (f"'{path}' is not in the block" + "; pass ignore_extra=True to skip it" * hints for path in extra)


def _are_equal(one: Entry, other: Entry) -> bool:
    """In pieces, since tied weights may be most of a model."""
    if one.shape != other.shape or other.dtype.kind not in "biufc":
        return False
    a, b, step = one.read().reshape(-1), other.read().reshape(-1), 1 << 18
    return all(numpy.array_equal(a[at : at + step], b[at : at + step], True) for at in range(0, a.size, step))


def on_host(entry: Entry, dtype: DType) -> ndarray:
    return array_from(entry, cpu()) if entry.dtype == dtype else from_host(entry.read(), dtype, cpu())


def staged(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], options: LoadOptions) -> Commit:
    """Reads entries that have no `mismatches`. Their values wait in main memory, where one copy is all they take."""
    loads = []
    with unrecorded():
        for parameter, path in _first_paths(parameters, entries).items():
            dtype = as_dtype(entries[path].dtype) if options.dtype_source == "saved" else parameter.dtype
            devices = chosen_devices(options.device, options.ctx, parameter._devices)
            values = on_host(entries[path], dtype)
            # New arrays are made now, since a GPU may lack the memory.
            is_new = not parameter._is_held_as(dtype, devices)
            loads.append((parameter, is_new, [values.to_device(device) for device in devices] if is_new else [values]))

    def commit() -> None:
        with unrecorded():
            while loads:
                parameter, is_new, arrays = loads.pop()
                if is_new:
                    parameter._adopt(arrays)
                else:
                    parameter._load(arrays[0], parameter.dtype, parameter._devices)

    return commit
