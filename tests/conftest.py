import gc
import re
import signal

import pytest

import glueball as mx
from emulated_gpu import compiler, nvrtc, stand_in
from glueball.backends.cuda import runtime
from glueball.backends.cuda.memory import Memory
from glueball.gluon import nn
from glueball.nd.core.on_demand import public_modules
from glueball.pyx import kernels

_REUSING = {name: getattr(Memory, name) for name in ("allocate", "arena")}


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="use CuPy and a real GPU instead of the emulated ones")
    parser.addoption(
        "--nvrtc",
        choices=("none", "new-statements", "all"),
        default="none",
        help="which of the kernels that were emulated NVRTC compiles at the end",
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with Ctrl-C ignored
    list(public_modules(mx))  # so that the tests which go through all operators miss none
    if not config.getoption("--real-gpu"):
        stand_in.install()
        Memory.allocate = Memory.arena = Memory._fresh  # exact sizes and new garbage, so that stray accesses show


def pytest_ignore_collect(collection_path, config):
    """The GPU's tests need only NumPy and CuPy, so the modules that have none of them are not even imported."""
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return (
            not re.search(r'mark\.gpu|usefixtures\(.*"device"|def test_.*\bdevice\b', collection_path.read_text())
            or None
        )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """With `-m gpu`, a module that compares with a library which is not installed is skipped."""
    report = yield
    if report.failed and collector.config.getoption("markexpr") == "gpu":
        missing = re.search(r"ModuleNotFoundError: No module named '(\w+)", str(report.longrepr))
        if missing and missing[1] != "glueball":
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"needs {missing[1]}")
    return report


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("emulated"):  # it counts waits and copies, which a real GPU does not
            return not config.getoption("--real-gpu")
        if item.get_closest_marker("hardware"):
            return config.getoption("--real-gpu")
        if item.get_closest_marker("cpu_only"):
            return not item.get_closest_marker("gpu")
        chosen = getattr(getattr(item, "callspec", None), "params", {}).get(
            "instruction_set", kernels.instruction_set()
        )
        return chosen == kernels.instruction_set() or not item.get_closest_marker("gpu")

    items[:] = filter(is_wanted, items)


def pytest_collection_finish():
    """Thousands of collected tests would slow down every later pass of the garbage collector."""
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    compiler.sources.update(getattr(node, "workeroutput", {}).get("kernels", {}))


def pytest_sessionfinish(session, exitstatus):
    """Workers hand in their kernels, so that NVRTC compiles each only once."""
    which = session.config.getoption("--nvrtc")
    if which != "none" and hasattr(session.config, "workeroutput"):
        session.config.workeroutput["kernels"] = compiler.sources
    elif which != "none" and exitstatus == pytest.ExitCode.OK:
        count = nvrtc.compile_all(compiler.sources, is_quick=which != "all")
        assert count, "--nvrtc was given, but no kernel ran"
        print(f"\nNVRTC compiled {count} of {len(compiler.sources)} kernels")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once with each kind of device as the default."""
    with mx.Device(request.param) as chosen:
        yield chosen


@pytest.fixture
def gpu():
    """Makes the first GPU the default. Mark the test `gpu` too."""
    with mx.gpu() as chosen:
        yield chosen


@pytest.fixture
def reusing_memory(monkeypatch):
    """The emulated GPUs reuse freed memory as real ones do, which CUDA graphs need."""
    for name, method in _REUSING.items():
        monkeypatch.setattr(Memory, name, method)
    yield
    mx.empty_cache()


@pytest.fixture(autouse=True)
def _no_error_is_left_on_a_gpu():
    yield
    runtime.raise_all_faults()


@pytest.fixture(autouse=True)
def _seeded():
    mx.random.seed(0)


@pytest.fixture(params=kernels.instruction_sets())
def instruction_set(request):
    """Runs a test once on each instruction set that this processor has."""
    chosen = kernels.instruction_set()
    kernels.set_instruction_set(request.param)
    yield request.param
    kernels.set_instruction_set(chosen)


@pytest.fixture
def set_threads():
    """A function that sets the number of threads until the test ends."""
    count = kernels.thread_count()
    yield kernels.set_thread_count
    kernels.set_thread_count(count)


@pytest.fixture(params=[False, True], ids=["imperative", "hybridized"])
def hybridize(request):
    return request.param


@pytest.fixture
def chain():
    """A function that makes an uninitialised HybridSequential of these blocks."""

    def make(*blocks):
        net = nn.HybridSequential()
        net.add(*blocks)
        return net

    return make
