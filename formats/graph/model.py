"""What an exported graph holds.

An argument is a pytree, whose leaves are plain values, expressions, or of the classes here.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, INT64, DType
from glueball.backends.shapes import Shape
from glueball.formats.graph.expressions import Condition, Formula, SizeOf, evaluate
from glueball.nd.core.asarray import array
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx import pytree, sizes


class ExportError(RuntimeError):
    """A block does something that the exported file could not repeat."""


@dataclasses.dataclass(frozen=True)
class Ref:
    """An array by its number. The inputs come first, then the parameters, then each step's results.

    A step's own bodies count on from the arrays before that step, beginning with their arguments.
    """

    number: int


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

    def made(self) -> Any:
        count = math.prod(self.shape)
        if _stays_symbolic(self):
            return (arange(count, dtype=INT64) * self.step + self.start).astype(self.dtype).reshape(self.shape)
        flat = numpy.arange(count) * self.step + self.start
        return numpy.asarray(flat).astype(self.dtype).reshape(self.shape)


class Elements(NamedTuple):
    """A small NumPy array, some of whose `values` depend on sizes."""

    dtype: DType
    shape: Shape
    values: list[Any]

    def made(self) -> Any:
        return (array if _stays_symbolic(self) else numpy.array)(self.values, self.dtype).reshape(self.shape)


def _stays_symbolic(values: Progression | Elements) -> bool:
    """Whether a traced array can stand in for the host's, which would fix its sizes. Host float64 becomes float32."""
    return sizes.symbols_of(values) is not None and values.dtype != FLOAT64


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


class Slice(NamedTuple):
    start: Any
    stop: Any
    step: Any

    def made(self) -> slice:
        return slice(*self)


class Mode(NamedTuple):
    recording: bool
    training: bool


MODES = {
    "predict": Mode(False, False),
    "train": Mode(False, True),
    "record-predict": Mode(True, False),
    "record-train": Mode(True, True),
}


class StoredCall(NamedTuple):
    """One call, which gives `results` arrays, after which the `conditions` must hold.

    A branch or a loop has `bodies`. A mode that is not None is set for the call.
    """

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: int
    block: str = ""
    line: str = ""
    conditions: tuple[Condition, ...] = ()
    bodies: tuple["Body", ...] = ()
    recording: bool | None = None
    training: bool | None = None


class Body(NamedTuple):
    """What is computed in some of the `MODES`, or by a step from so many `arguments`. The `conditions` come first."""

    steps: tuple[StoredCall, ...]
    result: Any
    conditions: tuple[Condition, ...] = ()
    modes: tuple[str, ...] = ()
    arguments: int = 0


class Input(NamedTuple):
    """A size is a number, or the name of a free one.

    The graph takes the user's `example`, and also the `other_example`, whose free sizes are unremarkable.
    """

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    example: Shape
    other_example: Shape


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
    """`refusals` says, for each mode without a body, why there is none."""

    name: str
    inputs: tuple[Input, ...]
    parameters: tuple[Weight, ...]
    bodies: tuple[Body, ...]
    refusals: Mapping[str, str]

    def body_for(self, mode: str) -> Body:
        for body in self.bodies:
            if mode in body.modes:
                return body
        raise RuntimeError(f"the exported {self.name} cannot run in the mode '{mode}', because {self.refusals[mode]}")


def with_plain_containers(tree: Any) -> Any:
    """A user's arguments or results, with subclasses such as OrderedDict replaced so that `pytree` looks into them."""

    def converted(leaf: Any) -> Any:
        for base in (dict, list, tuple):
            if isinstance(leaf, base):
                return with_plain_containers(base(leaf))
        return leaf

    return pytree.map_leaves(converted, tree)


def arrays_read(tree: Any) -> list[int]:
    """Of a step with bodies, also those that they read."""
    return [leaf.number for leaf in pytree.leaves(tree) if isinstance(leaf, Ref)]


def parts_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def with_parts(container: Any, parts: list[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(container, parts, strict=True))
    return type(container)(parts) if type(container) in (tuple, list) else type(container)(*parts)


def resolved(tree: Any, array: Callable[[int], Any], size: Callable[[SizeOf], Any]) -> Any:
    """The argument as a function takes it."""
    if type(tree) is Ref:
        return array(tree.number)
    if type(tree) is SizeOf or type(tree) is Formula:
        return evaluate(tree, size)
    if not pytree.is_container(tree):
        return tree
    filled = with_parts(tree, [resolved(part, array, size) for part in parts_of(tree)])
    return filled.made() if isinstance(filled, Host | Progression | Elements | Scalar | Range | Slice) else filled
