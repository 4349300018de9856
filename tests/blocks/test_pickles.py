"""Pickles name public paths alone, so that they keep opening when the private modules move."""

import copy
import inspect
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, init, np, npx
from glueball.blocks import pickling
from glueball.gluon import nn, rnn
from glueball.gluon.data.vision import transforms
from glueball.gluon.model_zoo import vision as zoo
from glueball.nd.core.on_demand import public_modules

SAMPLES = Path(__file__).parents[1] / "samples"
MODULES = {module.__name__: module for module in public_modules(mx) if module is not mx.compat}
CLASSES = {
    value: f"{path}.{name}"
    for path, module in MODULES.items()
    for name in module.__all__
    if isinstance(value := getattr(module, name), type)
    and issubclass(value, gluon.Block | gluon.Parameter | init.Initializer)
}
# For the arguments that have no default. Any other is 4.
ARGUMENTS = {
    "activation": lambda: "relu",
    "function": lambda: "tanh",
    "mode": lambda: "lstm",
    "version": lambda: "1.1",
    "transforms": transforms.ToTensor,
    "block": lambda: zoo.BasicBlockV1,
    **dict.fromkeys(["rate", "alpha", "brightness", "contrast", "saturation", "hue"], lambda: 0.25),
    **dict.fromkeys(["base_cell", "l_cell", "r_cell"], lambda: rnn.GRUCell(2)),
    **dict.fromkeys(["layers", "filters", "block_config"], lambda: [1]),
    **dict.fromkeys(["i2h_kernel", "h2h_kernel"], lambda: 1),
    "angle_limits": lambda: (-5, 5),
    "batch_axis": lambda: 0,
    "patterns": lambda: [".*"],
    "initializers": lambda: ["ones"],
    "param": lambda: {"weight": np.ones(2)},
}


def instance_of(kind):
    if kind is gluon.SymbolBlock:
        return kind.imports(SAMPLES / "graph-1-symbol.json", None, SAMPLES / "graph-1-0000.params")
    if kind in (zoo.ResNetV1, zoo.ResNetV2):
        return kind(zoo.BasicBlockV1 if kind is zoo.ResNetV1 else zoo.BasicBlockV2, [1], [4, 4])
    parameters = inspect.signature(kind).parameters.values()
    required = [x.name for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]
    arguments = {name: ARGUMENTS.get(name, lambda: 4)() for name in required}
    if "input_shape" in arguments:
        arguments["input_shape"] = (2,) * (1 + int(kind.__name__[4]))
    return kind(**arguments)


def private_paths(value, protocol=pickle.DEFAULT_PROTOCOL):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(value, protocol)) if isinstance(text, str)]
    modules = {text.replace(":", " ").split()[0] for text in texts if text.startswith("glueball.")}
    return modules - MODULES.keys()


def structure(value, found):
    """The classes and functions in all that the value holds, so that a copy can be compared with it."""
    if isinstance(value, gluon.Block | gluon.Parameter | init.Initializer):
        state = {name: x for name, x in vars(value).items() if name != "__glueball_checkpoint__"}  # a copy drops it
        found.append((type(value), list(state)))
        structure(state, found)
    elif isinstance(value, dict | tuple | list):
        found.append(type(value))
        for item in value.values() if isinstance(value, dict) else value:
            structure(item, found)
    else:
        found.append(value if inspect.isroutine(value) else type(value))
    return found


def check(value):
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        assert private_paths(value, protocol) == set()
    for twin in (pickle.loads(pickle.dumps(value)), copy.deepcopy(value), copy.copy(value)):
        assert structure(twin, []) == structure(value, [])
        assert repr(twin) == repr(value)


@pytest.mark.parametrize("kind", CLASSES, ids=CLASSES.get)
def test_every_public_class_names_public_paths_and_comes_back(kind):
    value = instance_of(kind)
    if isinstance(value, gluon.Block):
        if kind is not gluon.SymbolBlock and "model_zoo" not in CLASSES[kind]:
            value.initialize("ones")
        value.hybridize()
    check(value)
    assert f"glueball.{'initializer' if isinstance(value, init.Initializer) else 'gluon'}" in str(pickle.dumps(value))


def ignore(*args):
    pass


class Own(nn.Dense):
    def __init__(self):
        super().__init__(2, weight_initializer=init.Mixed([".*"], [init.Xavier()]))
        self.layers = [nn.Conv1D(2, 1, layout="NWC", activation="relu"), rnn.LSTM(2), nn.HybridLambda(npx.softmax)]
        self.last = autograd.checkpoint(nn.LayerNorm())
        self.activation = np.tanh

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return super().forward(self.activation(self.last(x)))


def hooked():
    block = nn.Identity()
    block.register_forward_hook(ignore)
    return block


@pytest.mark.parametrize(
    "make",
    [
        Own,
        hooked,
        zoo.resnet50_v1b,
        lambda: transforms.Compose([ignore, transforms.RandomColorJitter(0.1, 0.1, 0.1, 0.1)]),
    ],
)
def test_what_has_no_public_name_is_stored_under_a_permanent_one(make):
    check(make())


@pytest.mark.parametrize("name", pickling._PARTS)
def test_every_permanent_name_leads_to_its_definition(name):
    assert pickling._part_name(pickling.part_named(name)) == name


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_user_s_block_computes_the_same_afterwards(hybridized):
    block, x = Own(), np.random.normal(size=(3, 4, 2))
    block.initialize()
    block.hybridize(hybridized)
    check(block)
    expected = block(x)
    check(block)
    assert_array_equal(pickle.loads(pickle.dumps(block))(x), expected)


def test_a_fresh_process_opens_a_pickle():
    blocks = [zoo.mobilenet_v2_0_25(), rnn.GRU(2), transforms.Resize(2), instance_of(gluon.SymbolBlock)]
    program = "import pickle, sys; print(*(type(x).__name__ for x in pickle.load(sys.stdin.buffer)))"
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(blocks))
    assert printed.decode().split() == ["MobileNetV2", "GRU", "Resize", "SymbolBlock"]


def test_the_scan_finds_a_private_path():
    assert private_paths(nn.Dense) == private_paths(nn.Dense, 2) == {nn.Dense.__module__}


def test_an_array_that_the_first_release_pickled_opens():
    x = pickle.loads((SAMPLES / "array-1.pickle").read_bytes())
    assert (x.tolist(), x.dtype, x.device) == ([[0, 3], [1, 4], [2, 5]], "float16", mx.cpu(1))
