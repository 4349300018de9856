import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, init, np
from glueball.gluon import nn


class Scale(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.factor = gluon.Parameter("any name", shape=-1, init=init.Constant(2), allow_deferred_init=True)

    def infer_shape(self, x):
        self.factor.shape = x.shape[-1:]

    def forward(self, x):
        return x * self.factor.data()


def test_parameters_are_named_by_structure(chain):
    net = chain(nn.Dense(2), chain(nn.BatchNorm(), Scale()), nn.Dense(1, use_bias=False))
    statistics = ["1.0.running_mean", "1.0.running_var"]
    names = ["0.weight", "0.bias", "1.0.gamma", "1.0.beta", *statistics, "1.1.factor", "2.weight"]
    assert list(net.collect_params()) == names
    assert list(net.collect_params(".*weight|.*beta")) == ["0.weight", "1.0.beta", "2.weight"]
    assert net.params == {}
    assert list(net[0].params) == ["weight", "bias"]


def test_first_call_tells_the_shapes(chain, hybridize):
    net = chain(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Dense(5), Scale())
    net.initialize()
    net.hybridize(hybridize)
    assert net[0].weight.shape == (4, -1, 3, 3)
    assert net(np.ones((2, 3, 5, 5))).shape == (2, 5)
    shapes = [p.data().shape for p in net.collect_params(".*(weight|gamma|factor)").values()]
    assert shapes == [(4, 3, 3, 3), (4,), (5, 36), (5,)]


def test_input_of_first_call_may_be_a_keyword(hybridize):
    net = Scale()
    net.initialize()
    net.hybridize(hybridize)
    assert net(x=np.ones(3)).tolist() == [2, 2, 2]


def test_seeded_start_is_the_same_hybridized_or_not(chain):
    results = []
    for active in (False, True):
        mx.random.seed(1)
        net = chain(nn.Dense(8), nn.Dropout(0.5), nn.Dense(3))
        net.initialize()
        net.hybridize(active)
        with autograd.record():
            results.append([net(np.ones((4, 5))).tolist() for _ in range(2)])
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]


@pytest.mark.parametrize("share_block", [False, True])
def test_shared_weight_sums_its_gradients_and_is_updated_once(chain, hybridize, share_block):
    first, second = (nn.Dense(1, use_bias=False) for _ in range(2))
    second.weight = first.weight
    net = chain(first, first if share_block else second)
    net.initialize(init.Constant(3))
    net.hybridize(hybridize)
    with autograd.record():
        y = net(np.ones((1, 1)))
    y.backward()
    assert first.weight.grad().item() == 6
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25}).step(1)
    assert first.weight.data().item() == 1.5


def test_changes_after_the_first_call_are_used(chain, hybridize):
    net, x = chain(Scale(), Scale()), np.ones(1)
    net.initialize()
    net.hybridize(hybridize)
    assert net(x).item() == 4
    net[0].factor.set_data([5])
    assert net(x).item() == 10
    net[1].factor = net[0].factor
    assert net(x).item() == 25
    net[0].factor.initialize(init.Constant(3), force_reinit=True)
    assert net(x).item() == 9
    net.add(net[0])
    assert net(x).item() == 27


def test_grad_req_may_change_between_calls(chain, hybridize):
    net = chain(Scale(), Scale())
    net.initialize()
    net.hybridize(hybridize)
    factor = net[0].factor

    def backward_twice():
        for _ in range(2):
            with autograd.record():
                y = net(np.ones(1))
            y.backward()

    for grad_req, expected in (("write", 2), ("add", 4), ("null", None), ("write", 2), ("add", 4)):
        factor.grad_req = grad_req
        backward_twice()
        assert (None if factor.data().grad is None else factor.grad().item()) == expected
    net.zero_grad()
    assert factor.grad().item() == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copy_is_equal_independent_and_trainable(chain, hybridize, duplicate):
    net, x = chain(nn.Dense(3), nn.BatchNorm(), nn.Dense(3)), np.random.normal(size=(4, 3))
    net[2].weight = net[0].weight
    net.initialize()
    net.hybridize(hybridize)
    assert duplicate(net)(x).shape == (4, 3)
    assert net[0].weight.shape == (3, -1)
    before = net(x).asnumpy()
    twin = duplicate(net)
    assert twin[2].weight is twin[0].weight
    assert_array_equal(twin(x), before)
    with autograd.record():
        y = twin(x)
    y.backward()
    gluon.Trainer(twin.collect_params(), "sgd").step(1)
    assert (twin(x).asnumpy() != before).all()
    assert_array_equal(net(x), before)


def test_shallow_copy_shares_values_but_not_structure(chain, hybridize):
    net, x = chain(Scale()), np.ones(1)
    net.initialize()
    net.hybridize(hybridize)
    net(x)
    twin = copy.copy(net)
    twin.add(net[0])
    assert [block(x).item() for block in (twin, net, twin)] == [4, 2, 4]


def test_threads_making_the_first_call_initialise_once(chain, hybridize):
    filled = []

    class Counted(init.Normal):
        def _init_weight(self, name, arr):
            filled.append(name)
            threading.Event().wait(0.01)
            super()._init_weight(name, arr)

    net, barrier = chain(nn.Dense(16, "relu"), nn.BatchNorm(), nn.Dense(4)), threading.Barrier(4)
    net.initialize(Counted(1))
    net.hybridize(hybridize)
    inputs = [np.random.normal(size=(3, 8)) for _ in range(4)]

    def call(x):
        barrier.wait(10)
        return net(x).tolist()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, inputs))
    assert filled == ["weight", "weight"]
    assert results == [net(x).tolist() for x in inputs]


def test_sequential_is_a_sequence(chain):
    layers = [nn.Dense(1), nn.Flatten(), nn.Dropout(0.5)]
    net = chain(*layers)
    assert (len(net), list(net), net[-1], list(net[1:])) == (3, layers, layers[2], layers[1:])
    assert repr(net) == "HybridSequential(\n  (0): Dense(-1 -> 1)\n  (1): Flatten()\n  (2): Dropout(0.5)\n)"
    with pytest.raises(TypeError, match="must be a Block"):
        net.add(nn.Flatten)


def test_numbered_child_never_replaces_another(chain):
    net = chain()
    net.register_child(nn.Flatten(), "1")
    net.add(nn.Flatten())
    assert len(net) == 2


def test_link_to_a_parent_is_not_followed(chain):
    net, visited = chain(nn.Dense(1)), []
    net[0].owner = net
    assert list(net.collect_params()) == ["0.weight", "0.bias"]
    assert net.apply(visited.append) is net
    assert visited == [net[0], net]
    inner = chain()
    inner.owner = chain(inner)
    assert "..." in repr(inner)
    twin = pickle.loads(pickle.dumps(net))
    assert twin[0].owner is twin
    assert list(twin.collect_params()) == ["0.weight", "0.bias"]


def test_removed_members_are_forgotten():
    block = nn.Block()
    block.first, block.second = nn.Dense(1), gluon.Parameter()
    block.first = None
    del block.second
    assert block.collect_params() == {}


def test_forgotten_super_init_is_reported():
    class Forgetful(nn.Block):
        def __init__(self):
            self.dense = nn.Dense(1)

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()


@pytest.mark.parametrize(
    ("make", "shape", "dtype", "error", "words"),
    [
        (lambda: nn.Dense(2, in_units=3), (4, 5), "float32", ValueError, ["Dense(3 -> 2)", "(4, 5)", "(2, 3)"]),
        (lambda: nn.Dense(2), (4, 5), "float64", TypeError, ["Dense(5 -> 2)", "float64", "float32"]),
        (lambda: nn.Dense(2), (), "float32", ValueError, ["Dense", "()"]),
        (lambda: nn.Conv2D(2, 3), (1, 1, 5, 5), "uint8", TypeError, ["Conv2D(1 -> 2", "uint8", "float32"]),
        (lambda: nn.Conv2D(2, 3), (1, 5, 5), "float32", ValueError, ["Conv2D", "(1, 5, 5)"]),
        (lambda: nn.Conv2D(2, 3, in_channels=3), (1, 4, 5, 5), "float32", ValueError, ["Conv2D(3", "(1, 4, 5, 5)"]),
        (lambda: nn.Conv2D(2, 7), (1, 1, 5, 5), "float32", ValueError, ["Conv2D", "(7, 7)", "5, 5)"]),
        (lambda: nn.Conv2D(2, 1, groups=2), (1, 3, 5, 5), "float32", ValueError, ["Conv2D", "3 input", "2 groups"]),
        (lambda: nn.MaxPool2D(), (5, 5), "float32", ValueError, ["MaxPool2D", "(5, 5)"]),
        (lambda: nn.BatchNorm(in_channels=3), (2, 4), "float32", ValueError, ["BatchNorm(3 channels", "(2, 4)"]),
        (lambda: nn.BatchNorm(), (4,), "float32", ValueError, ["BatchNorm", "(4,)"]),
        (lambda: nn.BatchNorm(), (4, 2), "int32", TypeError, ["BatchNorm", "int32"]),
    ],
)
def test_errors_name_the_layer_and_the_values(chain, hybridize, make, shape, dtype, error, words):
    net = chain(chain(), chain(make()))
    net.initialize()
    net.hybridize(hybridize)
    with pytest.raises(error) as caught:
        net(np.ones(shape, dtype))
    assert [word for word in [*words, "HybridSequential.1.0"] if word not in str(caught.value)] == []


def test_uninitialised_block_names_the_layer_and_then_recovers(chain, hybridize):
    net = chain(nn.Dense(2))
    net.hybridize(hybridize)
    with pytest.raises(RuntimeError, match=r"Dense.* at HybridSequential.0: Parameter 'weight'.*initialize\(\)"):
        net(np.ones((1, 3)))
    net.initialize("ones")
    assert net(np.ones((1, 3))).tolist() == [[3, 3]]
