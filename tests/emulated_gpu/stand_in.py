"""All the names of CuPy that the back end may use. tests/backends/cuda/test_cupy.py holds each against real CuPy."""

from types import SimpleNamespace

from emulated_gpu import arrays, compiler, cublas, cublaslt, cudnn, exchange, linalg, memory, ordering, runtime
from glueball.backends.cuda import runtime as real_runtime
from glueball.backends.cuda.libraries import cublaslt as real_cublaslt
from glueball.backends.cuda.libraries import cudnn as real_cudnn


def _names(module, names, **more):
    return SimpleNamespace(**{name: getattr(module, name) for name in names.split()}, **more)


_CUDA = SimpleNamespace(
    **vars(_names(memory, "MemoryPointer UnownedMemory alloc")),
    **vars(_names(runtime, "Device Event Graph Stream alloc_pinned_memory get_current_stream")),
    **vars(_names(compiler, "Function Module")),
    get_cublas_handle=cublas.get_cublas_handle,
    compiler=_names(compiler, "compile_using_nvrtc"),
    driver=_names(compiler, "funcGetAttribute funcSetAttribute"),
    cublas=_names(cublas, "gemmStridedBatchedEx getMathMode setMathMode"),
    runtime=_names(
        runtime,
        "CUDARuntimeError deviceGetAttribute deviceGetPCIBusId deviceSynchronize getDevice getDeviceCount memGetInfo "
        "memcpyAsync memcpyPeer memsetAsync setDevice",
        **vars(_names(exchange, "eventRecord pointerGetAttributes streamWaitEvent")),
    ),
)
_POOLS = vars(_names(memory, "get_default_memory_pool get_default_pinned_memory_pool"))
CUPY = _names(arrays, "ndarray", cuda=_CUDA, **_POOLS, **exchange.NAMES, **linalg.NAMES, **ordering.NAMES)


def install():
    """Puts the emulator in the place of CuPy, cuDNN and cuBLASLt."""
    real_runtime.cupy, real_cudnn.front_end, real_cublaslt.library = lambda: CUPY, lambda: cudnn, lambda: cublaslt
