"""What an exported graph holds.

An argument is a nest of tuples, lists, dicts and slices, whose leaves are plain values or of the classes here.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape


class ExportError(RuntimeError):
    """A block does something that the exported file could not repeat."""


@dataclasses.dataclass(frozen=True)
class Ref:
    """An array by its number. The inputs come first, then the parameters, then each step's results."""

    number: int


@dataclasses.dataclass(frozen=True)
class Batch:
    """A number that depends on the batch size n: `scale * n**power + offset`."""

    scale: float
    power: float = 1
    offset: float = 0

    def at(self, size: int) -> Any:
        if self.power < 0:
            return (self.scale / size**-self.power if size else math.copysign(math.inf, self.scale)) + self.offset
        return self.scale * size**self.power + self.offset

    def __repr__(self) -> str:
        scale, power = f"{self.scale}*" * (self.scale != 1), f"**{self.power}" * (self.power != 1)
        return f"{scale}batch{power}" + f"{self.offset:+}" * (self.offset != 0)


class Host(NamedTuple):
    """A NumPy array."""

    dtype: DType
    shape: Shape
    data: bytes

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Host":
        return cls(values.dtype, values.shape, values.tobytes())

    def made(self) -> NDArray[Any]:
        return numpy.frombuffer(self.data, self.dtype).reshape(self.shape)


class Progression(NamedTuple):
    """A NumPy array whose elements, in C order, count from `start` by `step`. Both are whole numbers."""

    dtype: DType
    shape: tuple[Any, ...]
    start: Any
    step: Any

    def made(self) -> NDArray[Any]:
        flat = numpy.arange(math.prod(self.shape)) * self.step + self.start
        return numpy.asarray(flat).astype(self.dtype).reshape(self.shape)


class Elements(NamedTuple):
    """A small NumPy array, some of whose `values` depend on the batch size."""

    dtype: DType
    shape: Shape
    values: list[Any]

    def made(self) -> NDArray[Any]:
        return numpy.array(self.values, self.dtype).reshape(self.shape)


class Scalar(NamedTuple):
    """A NumPy scalar."""

    dtype: DType
    value: Any

    def made(self) -> Any:
        return self.dtype.type(self.value)


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any

    def made(self) -> range:
        return range(*self)


class Mode(NamedTuple):
    recording: bool
    training: bool


MODES = {
    "predict": Mode(False, False),
    "train": Mode(False, True),
    "record-predict": Mode(True, False),
    "record-train": Mode(True, True),
}


class Step(NamedTuple):
    """One call, which gives `results` arrays. A mode that is not None is set for it."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: int
    block: str = ""
    line: str = ""
    recording: bool | None = None
    training: bool | None = None


class Body(NamedTuple):
    """What is computed in some of the `MODES`."""

    modes: tuple[str, ...]
    steps: tuple[Step, ...]
    result: Any


class Input(NamedTuple):
    """A length is fixed, a multiple of the batch size, or with None free."""

    name: str
    dtype: DType
    shape: tuple[int | Batch | None, ...]


class Weight(NamedTuple):
    """A parameter. One that is shared has several `paths`."""

    paths: tuple[str, ...]
    name: str
    dtype: DType
    shape: Shape
    grad_req: str
    grad_stype: str
    differentiable: bool
    lr_mult: float
    wd_mult: float


@dataclasses.dataclass(frozen=True, eq=False)
class Exported:
    """`refusals` says, for each mode without a body, why there is none. The batch is at least `least_batch`."""

    name: str
    inputs: tuple[Input, ...]
    parameters: tuple[Weight, ...]
    bodies: tuple[Body, ...]
    refusals: Mapping[str, str]
    least_batch: int = 0

    def body_for(self, mode: str) -> Body:
        for body in self.bodies:
            if mode in body.modes:
                return body
        raise RuntimeError(f"the exported {self.name} cannot run in the mode '{mode}', because {self.refusals[mode]}")


def parts_of(nest: Any) -> list[Any] | None:
    """The items of a nest, or None for a leaf."""
    if isinstance(nest, slice):
        return [nest.start, nest.stop, nest.step]
    return list(nest.values()) if isinstance(nest, dict) else list(nest) if isinstance(nest, tuple | list) else None


def with_parts(nest: Any, parts: list[Any]) -> Any:
    if isinstance(nest, dict):
        return dict(zip(nest, parts, strict=True))
    return type(nest)(parts) if type(nest) in (tuple, list) else type(nest)(*parts)


def leaves(nest: Any) -> Iterator[Any]:
    if (parts := parts_of(nest)) is None:
        yield nest
    for part in parts or ():
        yield from leaves(part)


def resolved(nest: Any, array: Callable[[int], Any], batch: int) -> Any:
    """The argument as a function takes it."""
    if (parts := parts_of(nest)) is None:
        return array(nest.number) if type(nest) is Ref else nest.at(batch) if type(nest) is Batch else nest
    filled = with_parts(nest, [resolved(part, array, batch) for part in parts])
    return filled.made() if isinstance(filled, Host | Progression | Elements | Scalar | Range) else filled
