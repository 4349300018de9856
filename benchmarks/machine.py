"""What the benchmarks run on, and the most that it can do."""

import ctypes
import gc
import importlib
import importlib.metadata
import importlib.util
import platform
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Twelve independent chains keep two multiply-add units busy, and fit into sixteen registers.
_CHAINS, _ROUNDS = 12, 20_000_000
_SOURCE = """
typedef float Vector __attribute__((vector_size(BYTES)));
float spin(long rounds, float factor) {
    Vector sums[CHAINS], total = {0};
    for (int i = 0; i < CHAINS; ++i) sums[i] = total + (float)i;
    while (rounds--)
        _Pragma("GCC unroll 16") for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < CHAINS; ++i) total += sums[i];
    return total[0];
}
"""
_VECTORS = {"avx512": (64, "-mavx512f"), "avx2": (32, "-mavx2", "-mfma")}


def describe(device: str) -> str:
    import glueball  # here, so that the peers' processes do not import it
    from glueball.pyx import kernels

    installed = [name for name in ("torch", "jax", "onnxruntime", "numpy") if importlib.util.find_spec(name)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in installed)
    if device == "gpu":
        with glueball.gpu():
            cupy = importlib.import_module("cupy")
            return f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}; cupy {cupy.__version__}, {versions}"
    information = Path("/proc/cpuinfo")
    lines = information.read_text().splitlines() if information.exists() else []
    processor = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    return f"{processor}, {kernels.thread_count()} threads, {kernels.instruction_set()}; {versions}"


def peak_flops() -> float:
    """Of float32 multiply-adds that touch no memory, on all threads, at the best of ten tries."""
    from glueball.pyx import kernels

    (nbytes, *flags), threads = _VECTORS.get(kernels.instruction_set(), (16,)), kernels.thread_count()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        command = ["cc", "-O3", "-ffp-contract=fast", "-shared", "-fPIC", f"-DBYTES={nbytes}", f"-DCHAINS={_CHAINS}"]
        subprocess.run([*command, *flags, "-xc", "-", "-o", library], input=_SOURCE, text=True, check=True)
        spin = ctypes.CDLL(library).spin
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(lambda _: spin(ctypes.c_long(_ROUNDS), ctypes.c_float(0.5)), range(threads)))
            times.append(time.perf_counter() - start)
    return 2 * threads * _ROUNDS * _CHAINS * (nbytes // 4) / min(times)


def peak_resident_bytes() -> int | None:
    """Of this process so far, where Linux tells it. `getrusage` would count the parent's too."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:")), None)


def restart_peak() -> None:
    """Hands freed memory back, or what a library's import left in the heap would hide a small model."""
    if peak_resident_bytes() is not None:
        gc.collect()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")
