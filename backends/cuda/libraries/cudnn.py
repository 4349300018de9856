"""cuDNN's front end, imported on first use. Its graphs become plans for `compared.run`."""

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from glueball.backends.cuda import runtime
from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape

_DATA_TYPES = {
    "bool": "BOOLEAN",
    "int32": "INT32",
    "int64": "INT64",
    "float16": "HALF",
    "bfloat16": "BFLOAT16",
    "float32": "FLOAT",
}
_OLDEST_VERSION = 90000
_PLANS_KEPT = 1024


@functools.cache
def front_end() -> Any:
    """None where it is not installed, or cuDNN itself is not."""
    try:
        module = importlib.import_module("cudnn")
        if module.backend_version() < _OLDEST_VERSION:
            return None
    except (ImportError, OSError, RuntimeError):
        return None
    _load_by_path("cudart", ("libcudart.so.12", "libcudart.so.13"))
    _load_by_path("nvrtc", ("libnvrtc.so.12", "libnvrtc.so.13"))
    return module


def _load_by_path(library: str, files: Sequence[str]) -> None:
    """cuDNN opens these by their bare names, which finds pip's copies only once they are loaded.

    It refuses to work with two versions, so one that it can find already is left as the only one.
    """
    for file in files:
        with contextlib.suppress(OSError):
            ctypes.CDLL(file)
            return
    with contextlib.suppress(ImportError, RuntimeError):  # convolutions may still work
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(library)


@functools.cache
def _handle(gpu: runtime.Gpu) -> int:
    handle: int = front_end().create_handle()
    return handle


def data_type(dtype: DType) -> Any:
    return getattr(front_end().data_type, _DATA_TYPES[dtype.name])


def tensor(graph: Any, shape: Shape, strides: Shape, dtype: DType) -> Any:
    """An input of the graph."""
    return graph.tensor(dim=list(shape), stride=list(strides), data_type=data_type(dtype))


def output(result: Any, shape: Shape, strides: Shape, dtype: DType) -> Any:
    """Has the graph store an operation's result."""
    return result.set_output(True).set_dim(list(shape)).set_stride(list(strides)).set_data_type(data_type(dtype))


class Plan:
    def __init__(self, graph: Any, index: int, tensors: Sequence[Any], handle: int) -> None:
        self._graph, self._index, self._handle = graph, index, handle
        self._uids = [each.get_uid() for each in tensors]
        self.engine: Hashable = graph.get_plan_name_at_index(index)
        self.workspace: int = graph.get_workspace_size_plan_at_index(index)

    def __call__(self, *addresses: int) -> None:
        front_end().set_stream(self._handle, runtime.stream().ptr)
        operands = dict(zip(self._uids, addresses, strict=False))
        self._graph.execute_plan_at_index(operands, addresses[-1], self._index, self._handle)


def plan(
    describe: Callable[..., Sequence[Any]], *settings: Hashable, barred: Sequence[str] = (), most_workspace: int = 0
) -> Plan | None:
    """For the current GPU. None if cuDNN is missing, or has no engine whose results repeat.

    `describe(graph, *settings)` adds the operations, and returns the tensors in the order of the kernel's operands.
    `barred` are names of numerical notes that the engine may not have. Heuristics choose it, since timing would choose
    differently from run to run.
    """
    if front_end() is None:
        return None
    return _plan(runtime.current_gpu(), describe, settings, ("NONDETERMINISTIC", *barred), most_workspace)


@functools.lru_cache(_PLANS_KEPT)
def _plan(
    gpu: runtime.Gpu,
    describe: Callable[..., Sequence[Any]],
    settings: tuple[Hashable, ...],
    barred: tuple[str, ...],
    most_workspace: int,
) -> Plan | None:
    cudnn, handle = front_end(), _handle(gpu)
    cudnn.set_stream(handle, runtime.stream().ptr)
    single = cudnn.data_type.FLOAT
    graph = cudnn.pygraph(intermediate_data_type=single, compute_data_type=single, handle=handle)
    try:
        tensors = describe(graph, *settings)
        for uid, each in enumerate(tensors, 1):
            each.set_uid(uid)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except cudnn.cudnnGraphNotSupportedError:
        return None
    except RuntimeError as error:  # the front end passes on what cuDNN itself refuses in this way
        if "CUDNN_STATUS_NOT_SUPPORTED" not in str(error):
            raise
        return None
    graph.deselect_numeric_notes([getattr(cudnn.numerical_note, name) for name in barred])
    if most_workspace:
        graph.deselect_workspace_greater_than(most_workspace)
    for index in range(graph.get_execution_plan_count()):
        try:
            graph.build_plan_at_index(index)
        except cudnn.cudnnGraphNotSupportedError:
            continue
        return Plan(graph, index, tensors, handle)
    return None
