from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy

_DType: TypeAlias = numpy.dtype[Any]
_Axis: TypeAlias = Sequence[int]
_Epilogue: TypeAlias = tuple[bool, bool, bool, tuple[float, float] | None]

BAG_ENTRY_BYTES: int
CELL_ROWS: int
ROW_RULES: tuple[str, ...]
MAX_TILE_SLOTS: int
MOST_STREAMED: int
MOST_WINOGRAD_CHANNELS: int
MOST_FEW_TILES: int
SURVEY_STATISTICS: int
SURVEYED_CHANNELS: int
MOST_DEPTHWISE_TAPS: int
MOST_DEPTHWISE_CHANNELS: int
LAYER_NORM_ROWS: int
ATTENTION_TASKS: int
FEW_ATTENTION_ROWS: int
MOST_ATTENTION_WIDTH: int

def panel_width() -> int: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str) -> None: ...
def quantized_sets() -> list[str]: ...
def quantized_set() -> str: ...
def set_quantized_set(name: str) -> None: ...
def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
def list_loops() -> list[tuple[str, tuple[int, ...], int]]: ...
def borrow_loop(ufunc: object, inputs: tuple[_DType, ...], output: _DType) -> int | None: ...
def range_error(index: int, axis: int, size: int) -> IndexError: ...
def index_error(value: float, position: int, axis: int, size: int) -> IndexError: ...
def id_error(name: str, value: float, position: int, shape: tuple[int, ...], rows: int) -> IndexError: ...
def length_error(name: str, length: float, steps: int) -> ValueError: ...
def mask_error(count: int) -> RuntimeError: ...
def rows_error() -> RuntimeError: ...
def label_error(label: float, position: int, classes: int) -> IndexError: ...

# Only the kernels that are named directly. The others are reached through `Backend.kernels`.
class Kernel: ...

class Tiles(Kernel):
    def __init__(
        self,
        shape: Sequence[int],
        operands: Sequence[tuple[int, bool, Sequence[int]]],
        instructions: Sequence[Sequence[int]],
        slots: int,
        widest_itemsize: int,
    ) -> None: ...

class ManyTiles(Kernel):
    parts: tuple[Tiles, ...]
    def __init__(self, parts: Sequence[Tiles]) -> None: ...

class LoopKernel(Kernel):
    kernels: tuple[Kernel, ...]
    def __init__(
        self,
        steps: Sequence[tuple[Kernel, Sequence[tuple[int, int]]]],
        grid: Sequence[int],
        strides: Sequence[Sequence[int]],
        lanes: int,
        lane_bytes: int,
    ) -> None: ...

class RecurrentCell:
    def __init__(self, tiles: Tiles, operands: Sequence[tuple[str, int]], constants: Sequence[float]) -> None: ...

class Recurrence(Kernel):
    def __init__(self, name: str, dtype: _DType, backward: bool, cell: RecurrentCell, **spec: object) -> None: ...

class Attention(Kernel):
    def __init__(
        self,
        mode: str,
        dtypes: Sequence[_DType],
        sizes: Sequence[int],
        scale: float,
        rate: float,
        strides: dict[str, tuple[int, ...]],
        parts: Sequence[int] = ...,
    ) -> None: ...

class Placement(Kernel):
    def __init__(self, itemsize: int, axes: Sequence[_Axis]) -> None: ...

class Depthwise(Kernel):
    def __init__(self, batch: int, channels: int, axes: Sequence[_Axis], epilogue: _Epilogue) -> None: ...

class LayerNorm(Kernel):
    def __init__(self, dtype: _DType, backward: bool, centred: bool, rows: int, size: int, epsilon: float) -> None: ...

class Winograd(Kernel):
    @property
    def mended(self) -> int: ...
    def __init__(
        self,
        mode: str,
        image: Sequence[int],
        filters: int,
        strides: Sequence[int] = ...,
        pad: Sequence[int] = ...,
        epilogue: _Epilogue = ...,
        chunks: int = 1,
        fallback: Kernel | None = None,
    ) -> None: ...
