"""The stand-in against real CuPy, which imports without a driver, and the checks against kernels that are wrong."""

import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

from emulated_gpu import compiler, cublaslt, cudnn, nccl, nvrtc, stand_in
from glueball import np
from glueball.backends.builder import run_now
from glueball.backends.cuda.launch import Generated, source_of

needs_cupy = pytest.mark.skipif(sys.platform != "linux", reason="CuPy has no build for this system")


def _paths(namespace, prefix=()):
    for name, value in vars(namespace).items():
        yield from _paths(value, (*prefix, name)) if isinstance(value, SimpleNamespace) else [((*prefix, name), value)]


def _real_parameters(value, name):
    """Compiled functions state theirs on the first line of the docstring. None where CuPy does not say."""
    stated = re.match(rf"\s*(?:[\w.]*{name}|__init__)\((.*?)\)(?: ->.*)?$", value.__doc__ or "", re.MULTILINE)
    if stated:
        listed = re.sub(r"\(.*?\)", "", stated[1]).split(",")
        return [each.split("=")[0].split(":")[0].split()[-1] for each in listed if each.strip(" */")]
    try:
        return list(inspect.signature(value).parameters)
    except ValueError:
        return None


def _assert_takes_its_parameters(ours, real, name):
    theirs = _real_parameters(real, name)
    if theirs is None or {"args", "kwargs", "*args"} & set(theirs):
        return
    parameters = [each for each in inspect.signature(ours).parameters.values() if each.name != "self"]
    theirs = [each for each in theirs if each != "self"]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional == theirs[: len(positional)]
    assert {each.name for each in parameters if each.kind is each.KEYWORD_ONLY} <= set(theirs)


@needs_cupy
def test_real_cupy_has_the_names_of_nccl():
    """Its module imports only beside NCCL, so they are found in the file."""
    import cupy

    (library,) = Path(cupy.__file__).parents[1].glob("cupy_backends/cuda/libs/nccl.*.so")
    text = library.read_bytes()
    assert all(name.encode() in text for name in dir(nccl) if name.startswith(("NCCL_", "get_")))
    real = SimpleNamespace(__doc__=re.search(rb"allReduce\(self[ -~]*", text)[0].decode())
    _assert_takes_its_parameters(nccl.NcclCommunicator.allReduce, real, "allReduce")
    assert b"NcclCommunicator(int ndev, bytes commId, int rank" in text
    assert Path(cupy.__file__).with_name("cuda").joinpath("nccl.py").exists()


@needs_cupy
@pytest.mark.parametrize(
    ("path", "ours"), [pytest.param(*pair, id=".".join(pair[0])) for pair in _paths(stand_in.CUPY)]
)
def test_real_cupy_has_the_name_with_that_signature(path, ours):
    import cupy

    if path[:2] == ("cuda", "cublas"):  # which imports only beside cuBLAS, so its docstring is found in the file
        (library,) = Path(cupy.__file__).parents[1].glob("cupy_backends/cuda/libs/cublas.*.so")
        real = SimpleNamespace(
            __doc__=re.search(rf"{path[-1]}\(intptr_t[ -~]*".encode(), library.read_bytes())[0].decode()
        )
    else:
        real = cupy
        for name in path:
            real = getattr(real, name)
    if callable(ours) and not (inspect.isclass(ours) and issubclass(ours, Exception)):
        _assert_takes_its_parameters(ours, real, path[-1])
    for name, member in vars(ours).items() if inspect.isclass(ours) else ():
        if not name.startswith("_"):
            assert hasattr(real, name) or name == "ptr"
            if inspect.isfunction(member):
                _assert_takes_its_parameters(member, getattr(real, name), name)


def _public(namespace, module):
    """What a stand-in's module, or a class in it, defines."""
    return {
        name: value
        for name, value in vars(namespace).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    }


@needs_cupy
def test_nvmath_has_the_names_signatures_and_numbers_of_cublaslt():
    real = importlib.import_module("nvmath.bindings.cublasLt")
    assert cublaslt.matmul_heuristic_result_dtype == real.matmul_heuristic_result_dtype
    for name, ours in _public(cublaslt, cublaslt).items():
        theirs = getattr(real, name)
        if inspect.isfunction(ours):
            assert list(inspect.signature(ours).parameters) == _real_parameters(theirs, name)
        elif issubclass(ours, enum.Enum):
            assert all(theirs[member.name] == member for member in ours)
        for member in ours if name.endswith("Attribute") else ():
            dtype_of = getattr(real, "get" + re.sub("([A-Z])", r"_\1", name).lower() + "_dtype")
            assert numpy.dtype(dtype_of(member)).itemsize == (8 if member.name in cublaslt.WIDE_ATTRIBUTES else 4)


@needs_cupy
def test_cudnns_front_end_has_the_names_and_signatures(monkeypatch):
    if "torch" not in sys.modules:
        monkeypatch.setitem(sys.modules, "torch", None)  # which the front end would take seconds to import
    real = importlib.import_module("cudnn")
    for name, ours in _public(cudnn, cudnn).items():
        theirs = getattr(real, name)
        if isinstance(ours, enum.EnumType):
            assert set(ours.__members__) <= set(theirs.__members__)
            continue
        methods = _public(ours, cudnn) if inspect.isclass(ours) else {}
        pairs = [(method, getattr(theirs, each)) for each, method in methods.items()]
        if name == "pygraph":
            pairs.append((ours.__init__, theirs.__init__))
        for function, other in pairs if inspect.isclass(ours) else [(ours, theirs)]:
            if inspect.isfunction(other):
                known = inspect.signature(other).parameters
            else:  # the docstring states it, or several of which the first is used
                known = re.findall(r"[( ](\w+): ", re.search(r".*\) -> ", other.__doc__)[0])
            assert set(inspect.signature(function).parameters) <= set(known), function


@needs_cupy
def test_nvrtc_refuses_what_only_a_host_compiler_takes():
    kernel = 'extern "C" __global__ void run(Pointer p0) {{ *p0.to<int>() = {}; }}'
    nvrtc.compile_all([source_of([], kernel.format("1"))], is_quick=True)
    with pytest.raises(AssertionError, match="__builtin_ia32_rdtsc"):
        nvrtc.compile_all([source_of([], kernel.format("__builtin_ia32_rdtsc()"))], is_quick=True)


def _run(body, x):
    run_now("test", Generated([], body, 32, []), [x])
    compiler.sources.popitem()
    return x.tolist()


@pytest.mark.emulated
def test_the_emulator_finds_wrong_kernels(gpu):
    reverse = "__shared__ float s[32]; float* x = p0; int i = threadIdx.x; s[i] = x[i]; {} x[i] = s[31 - i];"
    assert _run(reverse.format("__syncthreads();"), np.arange(32.0)) == list(range(31, -1, -1))
    assert _run(reverse.format(""), np.arange(32.0)) != list(range(31, -1, -1))
    with pytest.raises(AssertionError, match="threads miss a barrier"):
        _run("if (threadIdx.x > 3) __syncthreads();", np.zeros(32))
    with pytest.raises(AssertionError, match="wrote outside an allocation"):
        _run("p0.to<float>()[threadIdx.x] = 0;", np.zeros(31))


@needs_cupy
def test_what_cudnn_opens_by_name_is_loaded_from_pips_folder():
    program = """
import sys, types
from glueball.backends.cuda.libraries import cudnn
sys.modules["cudnn"] = types.SimpleNamespace(backend_version=lambda: 91900)
def refuse(name):
    raise OSError(name)
cudnn.ctypes = types.SimpleNamespace(CDLL=refuse)
cudnn.front_end()
print(open("/proc/self/maps").read())
"""
    assert "libnvrtc.so" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_libraries_that_are_missing_or_do_not_load_count_as_absent():
    program = """
import sys, types
from glueball.backends.cuda.libraries import cublaslt, cudnn
def fail():
    raise RuntimeError("cannot open shared object file")
for module in (None, types.SimpleNamespace(backend_version=fail, get_version=fail)):
    sys.modules["cudnn"] = sys.modules["nvmath.bindings.cublasLt"] = module
    print(cudnn.front_end.__wrapped__(), cublaslt.library.__wrapped__())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["None"] * 4


@pytest.mark.parametrize(
    ("hide", "remedy"),
    [
        ("sys.modules['cupy'] = None", 'CuPy is not installed; .* pip install ".\\[cuda13\\]"'),
        pytest.param("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "CUDA does not start .* nvidia-smi", marks=needs_cupy),
    ],
)
def test_without_a_gpu_there_is_one_message_and_the_cpu_works(hide, remedy):
    program = f"""
import os, sys
{hide}
import glueball as mx
print(mx.npx.num_gpus(), mx.np.ones(2, device=mx.cpu_pinned()).sum().item())
mx.npx.waitall()
mx.np.ones(2, device=mx.gpu())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "0 2.0\n"
    assert result.stderr.count("Traceback") == 1
    assert re.match(f"RuntimeError: cannot use gpu\\(0\\): {remedy}", result.stderr.splitlines()[-1])


def test_the_gpus_tests_are_collected_without_the_optional_libraries():
    program = """
import sys, pytest
class Hider:
    def find_spec(name, *_):
        if name in "PIL matplotlib onnx safetensors scipy sklearn tqdm".split():
            raise ModuleNotFoundError(f"No module named {name!r}")
sys.meta_path.insert(0, Hider)
sys.exit(pytest.main("-m gpu --real-gpu --collect-only -q -rs -p no:xdist -p no:cacheprovider".split()))
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:]
    assert "test_operator_table.py::test_operator[" in result.stdout
    assert "test_sampling.py:1: needs scipy" in result.stdout
