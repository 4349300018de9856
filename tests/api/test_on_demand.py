"""Names are imported when they are first used. Each case needs a process that has imported nothing else."""

import ast
import inspect
import pickle
import subprocess
import sys

import pytest

import glueball as mx
from glueball import gluon
from glueball.nd.core.on_demand import public_modules
from glueball.nd.core.operator import operator_named


def printed(program, given=b""):
    command = [sys.executable, "-W", "error", "-c", f"import sys, glueball as mx\n{program}"]
    done = subprocess.run(command, input=given, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


@pytest.mark.parametrize("package", [mx, gluon])
def test_type_checkers_see_what_programs_get(package):
    (choice,) = [x for x in ast.parse(inspect.getsource(package)).body if isinstance(x, ast.If)]
    declared = {}
    exec(compile(ast.Module(choice.body, []), "declared", "exec"), {}, declared)
    assert declared
    assert declared == {name: getattr(package, name) for name in declared}
    assert set(package.__all__) - set(declared) <= {
        "compat",
        *vars(mx.backends.device),
        "Context",
        "current_context",
        "empty_cache",
    }


def test_names_are_listed_before_they_are_loaded():
    program = """
import glueball.gluon
print("glueball.blocks.block" in sys.modules, "init" in dir(mx), "Trainer" in dir(mx.gluon), hasattr(mx, "gluons"))
from glueball.gluon import *
print(Trainer.__name__, nn.__name__, mx.init is mx.initializer)
"""
    assert printed(program) == ["False", "True", "True", "False", "Trainer", "glueball.gluon.nn", "True"]


def test_any_module_may_come_first():
    program = f"""
import importlib, os
for name in {[module.__name__ for module in public_modules(mx)]}:
    if not os.fork():
        importlib.import_module(name)
        os._exit(0)
    print(os.wait()[1])
"""
    assert set(printed(f"import warnings; warnings.simplefilter('ignore', DeprecationWarning){program}")) == {"0"}


def test_threads_may_begin_with_different_names():
    program = """
import concurrent.futures, operator, threading
names = "gluon.Trainer optimizer npx np.linalg gluon.nn gluon.data gluon.contrib onnx gluon.metric init".split()
sys.setswitchinterval(1e-5)
start = threading.Barrier(len(names))
def load(name):
    start.wait()
    return operator.attrgetter(name)(mx).__name__
print(*concurrent.futures.ThreadPoolExecutor(len(names)).map(load, names))
"""
    assert len(printed(program)) == 10


def test_a_trace_may_be_the_first_to_use_a_module():
    program = """
import numpy
class Net(mx.gluon.HybridBlock):
    def forward(self, x):
        print("traced")
        return mx.npx.relu(numpy.cumsum(x))
net, x = Net(), mx.nd.core.asarray.array([1.0, -2.0, 4.0])
net.hybridize()
x.attach_grad()
for _ in range(3):
    with mx.autograd.record():
        y = net(x)
    y.backward()
print(*y.tolist(), *x.grad.tolist())
"""
    assert printed(program) == ["traced", "1.0", "0.0", "3.0", "2.0", "1.0", "1.0"]


def test_no_module_holds_an_array():
    """It would get the device, the tape and the trace of whichever code first used the module."""
    program = """
list(mx.nd.core.on_demand.public_modules(mx))
values = [x for name, module in sys.modules.items() if name.startswith("glueball") for x in vars(module).values()]
print(len(values) > 1000, sum(isinstance(x, mx.np.ndarray) for x in values))
"""
    assert printed(program) == ["True", "0"]


def test_classes_are_found_by_name_and_never_displace_a_user_s():
    program = """
weight = mx.gluon.Parameter("weight", shape=(1, 1, 2, 2), init="bilinear")
weight.initialize()
print(weight.data().tolist() == [[[[0.25] * 2] * 2]], type(mx.gluon.Trainer([weight], "lamb").optimizer).__name__)
from glueball.train.metric import base
@base.register
class F1(base.EvalMetric):
    pass
print(type(mx.gluon.metric.create("f1", "mine")) is F1, mx.gluon.nn.Lambda("tanh")._Lambda__function is mx.np.tanh)
"""
    assert printed(program) == ["True", "LAMB", "True", "True"]


def test_pickles_find_what_is_not_loaded_yet():
    program = "import pickle; print(pickle.load(sys.stdin.buffer).name)"
    assert printed(program, pickle.dumps(operator_named("spacing"))) == ["spacing"]
    assert printed("from glueball.compat.gluon import layers; print(layers.PixelShuffle2D.__name__)") == [
        "PixelShuffle2D"
    ]


INTERRUPTED = """
import os, random, signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)

def interrupt_at(count):
    def watch(frame, event, argument):
        nonlocal count
        if event == "call" and frame.f_globals["__name__"].startswith({where!r}) and (count := count - 1) == 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)
    sys.setprofile(watch)

for seed in range(4):
    if not os.fork():
        for _ in range(2):
            interrupt_at(random.Random(seed).randrange(1, {calls}))
            try:
                {statement}
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            sys.setprofile(None)
        {statement}
        x = mx.np.array([[3.0, -4.0]])
        x.attach_grad()
        with mx.autograd.record():
            y = mx.np.linalg.norm(mx.gluon.nn.Activation("relu")(x))
        y.backward()
        print(x.grad.tolist() == [[1, 0]], flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    ("statement", "where", "calls"),
    [
        ("mx.np", "", 3000),
        ("import glueball.np", "glueball.nd.core.operator", 100),
        ("import glueball.gluon.nn", "glueball.nd.core.operator", 40),
        ("mx.compat.install()", "glueball.compat.operators.table", 500),
    ],
)
def test_an_import_that_ctrl_c_struck_works_the_next_time(statement, where, calls):
    lines = printed(INTERRUPTED.format(statement=statement, where=where, calls=calls))
    assert lines.count("True") == 4 <= lines.count("interrupted")


def test_no_two_operators_have_one_name():
    program = """
import gc
list(mx.nd.core.on_demand.public_modules(mx))
names = [x.name for x in gc.get_objects() if isinstance(x, mx.nd.core.operator.Operator)]
print(len(names) > 100, *{name for name in names if names.count(name) > 1})
"""
    assert printed(program) == ["True"]
