"""What a back end provides. `cpu/backend.py` and `cuda/backend.py` fill it in, and nothing else tells them apart."""

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, cast

from glueball.backends.device import Device
from glueball.backends.dtypes import DType
from glueball.backends.instructions import Instruction, Register
from glueball.backends.shapes import Shape
from glueball.pyx.array import ndarray
from glueball.pyx.program import Program

Kernel: TypeAlias = Any  # of the back end that made it
Address: TypeAlias = tuple[int, int]  # which of a program's arrays, and an offset in bytes
Lowering: TypeAlias = Callable[..., Any]  # takes a builder first
Function = TypeVar("Function", bound=Lowering)


class PlacedKernel(NamedTuple):
    """A kernel whose operands have addresses."""

    kernel: Kernel
    reads: Sequence[Address]
    writes: Sequence[Address]
    label: Any


class ProgramParts(NamedTuple):
    """Addresses count through the inputs, the outputs, the constants and last the scratch space."""

    steps: Sequence[PlacedKernel]
    input_count: int
    outputs: Sequence[ndarray]  # layouts without values
    constants: Sequence[ndarray]
    scratch_bytes: int
    elements: int  # that the kernels read and write, as a measure of the work
    only_updates: bool = False  # it stores results into its inputs, and has no outputs


class Subprogram(NamedTuple):
    """A program whose inputs and outputs are at these positions among the operands of a kernel."""

    program: Program
    positions: Sequence[int]


class IfParts(NamedTuple):
    predicate: int  # the position of a scalar bool
    then: Subprogram
    otherwise: Subprogram


class Carried(NamedTuple):
    """The positions of a value that each iteration hands to the next. They write the last two in turns."""

    initial: int  # where the body reads it
    final: int  # where the body writes it, and where it is at the end
    spare: int
    nbytes: int


class LoopParts(NamedTuple):
    """All numbers but the `limit` and the strides are positions of operands."""

    body: Subprogram
    carried: Sequence[Carried]
    sliced: Sequence[tuple[int, int]]  # operands that lie a stride, in bytes, further on for each iteration
    limit: int
    done: int  # gets the number of iterations
    verdict: int  # where the condition, which runs before each iteration, leaves a bool
    condition: Subprogram | None = None
    trips: int | None = None  # holds a number that takes the place of the limit
    is_reversed: bool = False


class RoundTripParts(NamedTuple):
    """Two loops with the same `trips`. The kernel allocates the sliced operands that the first fills for the second."""

    there: LoopParts
    back: LoopParts
    history: Sequence[tuple[int, int]]


ControlFlowParts: TypeAlias = IfParts | LoopParts | RoundTripParts


class Backend(abc.ABC):
    # The module of its kernels. They have the names and arguments of those in `pyx/kernels.pyx`.
    kernels: Any
    # Whether its memory is main memory, which NumPy can work on.
    is_host: ClassVar[bool]
    # What the addresses of temporaries are multiples of.
    alignment: ClassVar[int] = 64
    # The elements from which it costs less to put a new array in the place of an old one than to copy it.
    fewest_handed_over: ClassVar[int] = 1 << 12
    # The operators, such as "layer_norm", that it runs fused. The others are left composed.
    fused_operators: ClassVar[Collection[str]] = ()

    @property
    @abc.abstractmethod
    def overrides(self) -> Mapping[str | Lowering, Lowering]:
        """Its own lowerings, by an operator's name or by the `overridable` function that they replace."""

    @abc.abstractmethod
    def pointwise_kernel(
        self, shape: Shape, strides: dict[Register, Shape], input_count: int, instructions: Sequence[Instruction]
    ) -> Kernel:
        """One kernel for elementwise instructions. `strides` are those of the inputs, then of the outputs."""

    @abc.abstractmethod
    def array_kernel(self, function: Callable[..., object], layouts: Sequence[ndarray]) -> Kernel:
        """A kernel that calls a Python function with its operands as NumPy's or CuPy's arrays."""

    def host_kernel(self, function: Callable[..., object], layouts: Sequence[ndarray]) -> Kernel:
        """Likewise with NumPy's arrays, for small C-ordered operands. The function fills the last."""
        return self.array_kernel(function, layouts)

    @abc.abstractmethod
    def control_flow_kernel(self, parts: ControlFlowParts, operand_count: int) -> Kernel:
        """A kernel that runs programs of this back end."""

    @abc.abstractmethod
    def program(self, device: Device, parts: ProgramParts) -> Program:
        """Something that runs the kernels in order."""

    @abc.abstractmethod
    def operand_dtype(self, dtype: DType) -> DType:
        """What the kernels of matmuls and layers take operands of this dtype in."""

    @abc.abstractmethod
    def epilogue_parts(self, operator: str, dtype: DType) -> Collection[str]:
        """Which of "batch_norm", "residual" and "bounds" this operator's kernel can apply to a result of this dtype."""

    @abc.abstractmethod
    def most_attention_width(self, dtype: DType) -> int:
        """The widest heads that its fused attention takes, for queries of this dtype."""

    @abc.abstractmethod
    def contraction_chunks(self, results: int) -> int:
        """Into how many chunks to cut the sums of a contraction with few results, so that every thread has work."""

    @abc.abstractmethod
    def reduction_chunks(self, outer: int, size: int, inner: int) -> int:
        """Likewise for a reduction. Both depend on shapes alone, so results do not depend on the number of threads."""

    def panel_width(self) -> int:
        """The columns in a panel of packed weights, or 0 if it does not pack them."""
        return 0

    @abc.abstractmethod
    def concatenate(self, whole: ndarray, parts: Sequence[ndarray]) -> None:
        """Copy C-ordered arrays end to end into `whole`, now."""


# By device type. `backends/__init__.py` fills it.
BACKENDS: dict[str, Backend] = {}


def backend_of(device: Device) -> Backend:
    return BACKENDS[device._type]


def overridable(shared: Function) -> Function:
    """Marks a lowering that a back end may replace. Where its own returns NotImplemented, the shared one runs."""

    @functools.wraps(shared)
    def lower(builder: Any, *args: Any, **kwargs: Any) -> Any:
        own = builder.backend.overrides.get(lower)
        result = NotImplemented if own is None else own(builder, *args, **kwargs)
        return shared(builder, *args, **kwargs) if result is NotImplemented else result

    return cast(Function, lower)
