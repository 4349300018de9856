from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy

_DType: TypeAlias = numpy.dtype[Any]
_Axis: TypeAlias = Sequence[int]
_Epilogue: TypeAlias = tuple[bool, bool, bool, tuple[float, float] | None]

BAG_ENTRY_BYTES: int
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

def panel_width() -> int: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str) -> None: ...
def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
def list_loops() -> list[tuple[str, tuple[_DType, ...], _DType]]: ...
def borrow_loop(ufunc: object, inputs: tuple[_DType, ...], output: _DType) -> int | None: ...
def range_error(index: int, axis: int, size: int) -> IndexError: ...
def index_error(value: float, position: int, axis: int, size: int) -> IndexError: ...
def id_error(name: str, value: float, position: int, shape: tuple[int, ...], rows: int) -> IndexError: ...
def mask_error(count: int) -> RuntimeError: ...
def rows_error() -> RuntimeError: ...
def label_error(label: float, position: int, classes: int) -> IndexError: ...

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

class Placement(Kernel):
    def __init__(self, itemsize: int, axes: Sequence[_Axis]) -> None: ...

class Depthwise(Kernel):
    def __init__(self, batch: int, channels: int, axes: Sequence[_Axis], epilogue: _Epilogue) -> None: ...

class LayerNorm(Kernel):
    def __init__(self, dtype: _DType, backward: bool, rows: int, size: int, epsilon: float) -> None: ...

class Transposition(Kernel):
    def __init__(self, itemsize: int, batch: Sequence[_Axis], rows: _Axis, columns: _Axis) -> None: ...

class Contraction(Kernel):
    def __init__(
        self,
        dtype: _DType,
        batch: Sequence[_Axis],
        m: Sequence[_Axis],
        n: _Axis,
        k: Sequence[_Axis],
        epilogue: _Epilogue,
        chunks: int,
        chunk_stride: int,
        is_packed: bool = False,
    ) -> None: ...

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

class Reduction(Kernel):
    def __init__(self, reducer: str, dtype: _DType, outer: int, size: int, inner: int, chunks: int) -> None: ...

class TilesReduction(Kernel):
    def __init__(self, tiles: Tiles, reduction: Reduction) -> None: ...

class Pooling(Kernel):
    def __init__(
        self, mode: str, dtype: _DType, backward: bool, batch: int, channels: int, axes: Sequence[_Axis]
    ) -> None: ...

class Resampling(Kernel):
    def __init__(
        self, mode: str, dtype: _DType, outer: int, inputs: int, outputs: int, inner: int, step: int = 0
    ) -> None: ...

class BatchNorm(Kernel):
    def __init__(
        self,
        dtype: _DType,
        backward: bool,
        batch_statistics: bool,
        shape: Sequence[int],
        chunks: int,
        epsilon: float,
        momentum: float,
        epilogue: _Epilogue,
    ) -> None: ...

class Softmax(Kernel):
    def __init__(self, mode: str, dtype: _DType, rows: int, classes: int) -> None: ...

class Bernoulli(Kernel):
    def __init__(self, count: int, probability: float, is_part: bool = False) -> None: ...

class Locate(Kernel):
    def __init__(self, dtype: _DType, adds: bool, count: int, axis: int, size: int, stride: int) -> None: ...

class Indexed(Kernel):
    def __init__(
        self,
        mode: str,
        dtype: _DType,
        outer: Sequence[_Axis],
        inner: Sequence[_Axis],
        count: int,
        step: int,
        lowest: int,
        highest: int,
    ) -> None: ...

class Masked(Kernel):
    def __init__(self, mode: str, itemsize: int, size: int, count: int) -> None: ...

class CheckIds(Kernel):
    def __init__(self, name: str, dtype: _DType, shape: tuple[int, ...], rows: int) -> None: ...

class Bags(Kernel):
    def __init__(
        self,
        mode: str,
        dtype: _DType,
        bounded: bool,
        weighted: bool,
        bags: int,
        rows: int,
        width: int,
        stride: int,
        count: int,
    ) -> None: ...

class RowUpdate(Kernel):
    def __init__(
        self, rule: str, dtype: _DType, count: int, rows: int, width: int, decays: bool, numbers: Sequence[float]
    ) -> None: ...

class Scaling(Kernel):
    def __init__(self, dtype: _DType, summed: bool, count: int, factor: float) -> None: ...
