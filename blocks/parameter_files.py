"""Moves values between a block's parameters and named arrays, all or nothing."""

import difflib
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from glueball.backends.device import cpu
from glueball.backends.dtypes import DType, as_dtype, dtype_kind, for_numpy, is_numeric
from glueball.blocks.casting import require_representable
from glueball.blocks.parameter import Parameter
from glueball.blocks.readers import KEY_TRANSLATORS
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.formats import pytorch
from glueball.nd.core.asarray import from_host
from glueball.nd.core.interrupts import atomically
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.nd.files import Entry
from glueball.nd.files.npz import CHECKPOINT_DOCUMENT
from glueball.nd.files.numpy_io import array_from
from glueball.pyx.array import ndarray

# What is left of a load once everything has been checked and read. It cannot fail for anything in the file, and
# doing it twice does no harm.
Commit: TypeAlias = Callable[[], None]

_MOST_COMPARISONS = 50_000  # of names, so that a wholly wrong file is refused quickly too


def arrays_by_path(parameters: Mapping[str, Parameter], deduplicate: bool) -> dict[str, ndarray]:
    arrays = {}
    for path in first_paths(parameters).values() if deduplicate else parameters:
        try:
            arrays[path] = parameters[path].__glueball_merged__()
        except RuntimeError as error:
            raise type(error)(f"cannot save '{path}': {error}") from None
    return arrays


class Unmatched(NamedTuple):
    """What a load has passed over: the parameters that got no values, and the arrays that went to no parameter."""

    missing: list[str]
    extra: list[str]


class LoadOptions(NamedTuple):
    device: Devices = None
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


def entry_of(value: Any) -> Entry:
    array = value.__glueball_merged__() if isinstance(value, Parameter) else value
    array = array if isinstance(array, ndarray) else numpy.asarray(array)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return Entry(array.shape, dtype, dtype.name, lambda out: numpy.copyto(out, numpy.asarray(array)))


def load(
    parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], source: str, options: LoadOptions
) -> Unmatched:
    if CHECKPOINT_DOCUMENT in entries and CHECKPOINT_DOCUMENT not in parameters:
        remedy = "use gluon.utils.load_checkpoint or Trainer.load_states"
        raise ValueError(f"{source} holds a checkpoint or trainer states; {remedy}")
    if options.dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', not {options.dtype_source!r}")
    stop_tracing("it loads parameters")
    for translate in (pytorch.translated, *KEY_TRANSLATORS):
        try:
            entries = translate(parameters, entries) if entries.keys() - parameters.keys() else entries
        except ValueError as error:
            require_fit(source, "block", [str(error)])
    require_fit(source, "block", mismatches(parameters, entries, options))
    commit_all([staged(parameters, entries, options)])
    return _unmatched(parameters, entries)


def commit_all(commits: Sequence[Commit]) -> None:
    with atomically(), unrecorded():
        try:
            for commit in commits:
                commit()
        except KeyboardInterrupt:  # one that came as no signal, as a debugger's does
            commit_all(commits)
            raise


def _unmatched(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry]) -> Unmatched:
    loaded = first_paths(parameters, entries)
    missing = [path for path, parameter in parameters.items() if parameter not in loaded]
    return Unmatched(missing, [path for path in entries if path not in parameters])


def first_paths(parameters: Mapping[str, Parameter], among: Container[str] | None = None) -> dict[Parameter, str]:
    """A shared parameter has several paths."""
    paths: dict[Parameter, str] = {}
    for path, parameter in parameters.items():
        if among is None or path in among:
            paths.setdefault(parameter, path)
    return paths


def mismatches(
    parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], options: LoadOptions, hints: bool = True
) -> Iterator[str]:
    """Reads no values, except to compare those of a shared parameter. `hints` name the options that would help."""

    def hint(text: str) -> str:
        return f"; pass {text}" if hints else ""

    missing, extra = _unmatched(parameters, entries)
    matched = first_paths(parameters, entries)
    # No option lets these pass, since leaving them out would load a model that only looks whole.
    yield from _quantized_on_one_side(missing, entries)
    yield from _other_bits(parameters, entries)
    if not options.allow_missing:
        remedy = hint("allow_missing=True to keep it as it is") if matched else ""
        yield from (line + remedy for line in missing_lines(missing, list(map(str, extra))))
    elif missing and not matched:
        yield f"no name matches: it has {_some(list(entries))}, but the block has {_some(missing)}"
    for path, parameter in parameters.items():
        if (entry := entries.get(path)) is None:
            continue
        if not parameter.__glueball_allows__(entry.shape):
            yield f"'{path}' has shape {entry.shape}, but the parameter has {parameter.shape}"
        if dtype_kind(entry.dtype) not in ("biufc" if parameter.dtype.kind == "c" else "biuf"):
            yield f"'{path}' holds {entry.dtype}, which a parameter of {parameter.dtype} cannot take"
        elif entry.for_dtype(parameter.dtype).dtype != parameter.dtype and not options.cast_dtype:
            yield f"'{path}' is {entry.stored_as}, but the parameter is {parameter.dtype}" + hint("cast_dtype=True")
        elif (first := matched[parameter]) != path and not _are_equal(entry, entries[first], parameter.dtype):
            yield f"'{path}' and '{first}' differ, but are one shared parameter"
    if not options.ignore_extra:
        yield from (f"'{path}' is not in the block" + hint("ignore_extra=True to skip it") for path in extra)


def _quantized_on_one_side(missing: Iterable[str], entries: Container[str]) -> Iterator[str]:
    for path in missing:
        if f"{path}.extent" in entries:
            yield f"'{path}' is stored quantized; call gluon.quantize on the block first"
        elif (weight := path.removesuffix(".extent")) in entries:
            yield f"'{weight}' is stored as floats; load it before gluon.quantize"


def _other_bits(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry]) -> Iterator[str]:
    for path, parameter in parameters.items():
        if not path.endswith(".extent") or path not in entries:
            continue
        match entries[path].shape, parameter.shape:
            case (_, _, stored, 0), (_, _, wanted, 0) if stored != wanted:
                weight = path.removesuffix(".extent")
                yield f"'{weight}' is stored in {stored} bits, not {wanted}; give gluon.quantize the file's precision"


def _some(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:3])) or "nothing"
    return f"{shown}, ..." if len(names) > 3 else shown


def _are_equal(one: Entry, other: Entry, dtype: DType) -> bool:
    """In pieces, since tied weights may be most of a model."""
    if one.shape != other.shape or not is_numeric(other.dtype):
        return False
    a, b, step = one.for_dtype(dtype).read().reshape(-1), other.for_dtype(dtype).read().reshape(-1), 1 << 18
    pieces = (slice(at, at + step) for at in range(0, a.size, step))
    return all(numpy.array_equal(for_numpy(a[piece]), for_numpy(b[piece]), True) for piece in pieces)


def _on_host(path: str, entry: Entry, dtype: DType) -> ndarray:
    if (entry := entry.for_dtype(dtype)).dtype == dtype:
        return array_from(entry, cpu())
    values = entry.read()
    require_representable(f"nothing was loaded, because '{path}'", values, dtype)
    return from_host(values, dtype, cpu())


def _dtype_after(parameter: Parameter, entry: Entry, options: LoadOptions) -> DType:
    is_saved_dtype = entry.stored_as == parameter.dtype.name
    takes_saved = options.cast_dtype and options.dtype_source == "saved" and not is_saved_dtype
    return as_dtype(entry.dtype) if takes_saved else parameter.dtype


def staged(parameters: Mapping[str, Parameter], entries: Mapping[str, Entry], options: LoadOptions) -> Commit:
    """Reads entries that have no `mismatches`. Their values wait in main memory, where one copy is all they take."""
    loads = []
    with unrecorded():
        for parameter, path in first_paths(parameters, entries).items():
            dtype = _dtype_after(parameter, entries[path], options)
            usual = parameter.__glueball_devices__ or parameter.__glueball_default_devices__
            devices = chosen_devices(options.device, usual)
            values = _on_host(path, entries[path], dtype)
            # New arrays are made now, since a GPU may lack the memory.
            is_new = not parameter.__glueball_is_held_as__(dtype, devices)
            loads.append((parameter, is_new, [values.to_device(device) for device in devices] if is_new else [values]))

    def commit() -> None:
        for parameter, is_new, arrays in loads:
            if is_new:
                parameter.__glueball_adopt__(arrays)
            else:
                parameter.__glueball_load__(arrays[0], parameter.dtype, parameter.__glueball_devices__)

    return commit
