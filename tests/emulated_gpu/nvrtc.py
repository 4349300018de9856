"""Has NVIDIA's own compiler build the kernels that the emulator ran."""

import collections
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor

from glueball.backends.cuda.launch import OPTIONS

ARCHITECTURES = ("80", "90")
_START = 'extern "C" __global__ void '
_KERNELS_AT_ONCE = 200


def _statements(definition):
    """Without the numbers of registers, operands and axes, but with the types of the registers."""
    types = dict(re.findall(r"auto (r\d+) = (?:p\d+\.to|convert)<(.*?)>\(", definition))
    typed = re.sub(r"\br\d+\b", lambda register: types.get(register[0], "r"), definition)
    return set(re.sub(r"\b([pno])[\d_]+\b", r"\1", typed).partition("{")[2].splitlines())


def compile_for(architecture, source, options):
    """With the options that CuPy's `compile_using_nvrtc` adds, which itself needs a driver."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*options, f"-arch=sm_{architecture}", "--device-as-default-execution-space"))
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF"), "NVRTC gave no machine code"
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)[:4000]) from None
    finally:
        nvrtc.destroyProgram(program)


def compile_all(sources, is_quick):
    """Gives the number compiled.

    If it `is_quick`, it optimizes less, and skips a kernel that has no statement which an earlier one did not have.
    """
    by_headers, seen = collections.defaultdict(list), set()
    for source in sorted(sources, key=len, reverse=True):
        headers, definition = source.removesuffix("}\n").split(_START)
        if not (is_quick and _statements(definition) <= seen):
            seen |= _statements(definition)
            by_headers[headers].append(definition)
    units = []
    for headers, definitions in by_headers.items():
        for start in range(0, len(definitions), _KERNELS_AT_ONCE):
            some = enumerate(definitions[start : start + _KERNELS_AT_ONCE])
            units.append("".join([headers, *(_START + text.replace("run(", f"run{n}(", 1) for n, text in some), "}"]))
    options = (*OPTIONS, "--Ofast-compile=mid") if is_quick else OPTIONS
    units.sort(key=len, reverse=True)  # so that no core idles at the end
    with ProcessPoolExecutor(min(os.cpu_count(), 8), multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(compile_for, each, unit, options) for unit in units for each in ARCHITECTURES]:
            job.result()
    return sum(map(len, by_headers.values()))
