"""Builds a kernel's source with the host's compiler, and launches it. Binaries are kept under build/."""

import ctypes
import fcntl
import functools
import hashlib
import itertools
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy

from emulated_gpu import memory, runtime

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / "build" / "emulated_gpu"
_LINKING = (
    ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-nostartfiles", "-nodefaultlibs", "-lgcc"]
)
_KERNEL_FLAGS = ("-O0", "-ffp-contract=off", "-fvisibility=hidden", "-fno-rtti", "-fno-asynchronous-unwind-tables")
_MOST_PARAMETER_BYTES = 32764
_MOST_THREADS = 256  # a block has 65,536 registers, and the compiler may give each thread 255
_SHARED_BYTES_BY_DEFAULT = 48 << 10
_FAULTS = [None, "threads miss a barrier", "a pack is not aligned", "a kernel wrote beyond its shared memory"]

_shared_limits = {}
# Every source that this process has asked for.
sources = {}


def _name(source, flags):
    return hashlib.sha256(f"{flags}{source}".encode()).hexdigest()[:32]


def _compile(path, *arguments, source=""):
    """Other processes see the whole file or none."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    handle, unfinished = tempfile.mkstemp(dir=_CACHE)
    os.close(handle)
    command = ["c++", "-std=c++17", "-fPIC", "-pipe", "-w", "-fno-exceptions", *arguments, "-o", unfinished]
    result = subprocess.run(command, input=source, text=True, capture_output=True, cwd=_CACHE)
    assert result.returncode == 0, f"{result.stderr[:3000]}\nin\n{source[source.rfind('extern') :]}"
    os.replace(unfinished, path)


def _built(source, *flags):
    path = _CACHE / f"{_name(source, flags)}.so"
    if not path.exists():
        _compile(path, "-shared", "-xc++", "-", *flags, source=source)
    return path


@functools.cache
def _precompiled(headers):
    """The name of a file to include. Parsing the headers anew would take over a quarter of each kernel's time."""
    text = f"{(_HERE / 'cuda.hpp').read_text()}\n{headers}}}\n"
    name = f"{_name(text, _KERNEL_FLAGS)}.hpp"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / name).open("a") as header:
        fcntl.flock(header, fcntl.LOCK_EX)
        if not (precompiled := _CACHE / f"{name}.gch").exists():
            (_CACHE / name).write_text(text)
            _compile(precompiled, *_KERNEL_FLAGS, "-xc++-header", name)
    return name


def _built_kernel(source):
    headers, start, rest = source.partition('extern "C" __global__')
    return _built(f"namespace glueball {{\n{start}{rest}", *_KERNEL_FLAGS, "-include", _precompiled(headers), *_LINKING)


@functools.cache
def _threads():
    ctypes.CDLL("libm.dylib" if sys.platform == "darwin" else "libm.so.6", ctypes.RTLD_GLOBAL)
    # PyDLL keeps the GIL, so one kernel runs at a time.
    launch = ctypes.PyDLL(_built((_HERE / "threads.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.c_bool]
    launch.restype = ctypes.c_int
    return launch


def _parameters(source):
    listed = re.search(r"__global__ void .*?run\((.*?)\)", source)[1]
    return [parameter.split()[-2] for parameter in listed.split(",")]


def compile_using_nvrtc(source, options=(), arch=None, *, cache_in_memory=False):
    assert "--fmad=false" in options
    sources[source] = None
    return source.encode(), None


class Module:
    def load(self, cubin):
        self._source = cubin.decode()

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self._device, self._types, self._launch = memory.current_device(), _parameters(module._source), _threads()
        sizes = [int(kind[8:-1]) if kind.startswith("Indices") else 1 for kind in self._types]
        assert 8 * sum(sizes) <= _MOST_PARAMETER_BYTES, "too many parameters for one kernel"
        forms = {"Pointer": "{{words[{}].address}}", "index_t": "words[{}].whole", "double": "words[{}].real"}
        arguments = ", ".join(
            forms.get(kind, f"*(const glueball::{kind}*)(words + {{}})").format(position)
            for position, kind in zip(itertools.accumulate(sizes, initial=0), self._types, strict=False)
        )
        entry = (
            'extern "C" __attribute__((visibility("default"))) '
            f"void entry(const Word* words) {{ glueball::{funcname}({arguments}); }}"
        )
        path = _built_kernel(module._source + entry)
        self._has_barriers = bool(re.search(b"__syncthreads|__syncwarp|__shfl_sync", path.read_bytes()))
        bounds = re.search(r"void __launch_bounds__\((\d+)[, \d]*\) run", module._source)
        self.ptr, self._most_threads = id(self), int(bounds[1]) if bounds else _MOST_THREADS
        self._entry = ctypes.cast(ctypes.PyDLL(path).entry, ctypes.c_void_p)

    def __call__(self, grid, block, args, shared_mem=0):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31, f"a grid of {blocks} blocks"
        assert 0 < threads <= self._most_threads, f"a block of {threads} threads"
        assert shared_mem <= _shared_limits.get(self.ptr, _SHARED_BYTES_BY_DEFAULT), "too much shared memory"
        assert memory.current_device() == self._device, "the kernel was loaded on another GPU"
        for kind, value in zip(self._types, args, strict=True):
            wanted = float if kind == "double" else numpy.ndarray if kind.startswith("Indices") else int
            assert type(value) is wanted, f"{value!r} is passed as {kind}"
        args = [value["words"].tolist() if type(value) is numpy.ndarray else value for value in args]
        runtime.enqueue(functools.partial(self._run, blocks, threads, args, shared_mem))

    def _run(self, blocks, threads, args, shared_mem):
        words, addresses = [], []
        for kind, value in zip(self._types, args, strict=True):
            is_table = type(value) is list  # of sizes and addresses
            for word in value if is_table else [value]:
                if (kind == "Pointer" and word) or (is_table and memory.device_of(word) >= 0):
                    addresses.append(word)
                    word = memory.on_host(word)
                words.append(struct.pack("d" if kind == "double" else "q", word))
        memory.counts["launches"] += 1
        fault = self._launch(self._entry, b"".join(words), blocks, threads, shared_mem, self._has_barriers)
        assert not fault, _FAULTS[fault]
        for address in addresses:
            memory.check_guards(address)


def funcGetAttribute(attribute, f):
    """Static shared memory takes no room here."""
    return {1: 0}[attribute]


def funcSetAttribute(f, attribute, value):
    assert attribute == 8
    _shared_limits[f] = value
