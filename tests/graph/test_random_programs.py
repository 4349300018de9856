"""A hybridized random program does what it does imperatively: to values, gradients, aliases and state."""

import contextlib
import itertools
import random
import warnings

import numpy
import pytest

import glueball as mx
from glueball import autograd, gluon, np, npx
from helpers import seeds
from programs import any_index, fitting, random_index, random_view

UNARY = [np.tanh, np.sin, np.negative, np.abs, npx.sigmoid, npx.relu, np.floor, np.positive]
BINARY = [np.add, np.subtract, np.multiply, np.maximum, lambda a, b: a / (2 + b * b), lambda a, b: a * (a > b)]
SHAPES = [(3, 4), (4,), (2, 3, 4), (4, 4), (3, 1), (), (0, 4), (40, 36)]


class Blend(gluon.Composite):
    def forward(self, a, b):
        return np.tanh(a) * npx.sigmoid(b * 2) + a


class Damped(autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * 0.5

    def backward(self, dy):
        return dy * np.cos(self.saved_tensors[0])


def layer(rng, x):
    """Operators that choose layouts of their own inside a graph."""
    if not x.size:
        return np.concatenate([x, x])
    image = x.astype("float32").reshape(1, *(1, 1, 1, *x.shape)[-3:-1], -1)
    channels = image.shape[1]
    weight = np.sin(np.arange(3 * channels * 9)).reshape(3, channels, 3, 3) / channels
    image = npx.convolution(image, weight, kernel=(3, 3), pad=(1, 1), num_filter=3, no_bias=True)
    match rng.randrange(4):
        case 0:
            return npx.pooling(image, kernel=(2, 2), pad=(1, 1), pool_type="avg")
        case 1 if image.size > 3:
            return npx.batch_norm(image, np.ones(3), np.zeros(3), np.zeros(3), np.ones(3), eps=1)
        case 2:
            return npx.softmax(image, axis=1)
    return image


def compute(rng, pool, x):
    other = fitting(rng, pool, x.shape)
    match rng.randrange(18):
        case 0 | 1:
            return rng.choice(UNARY)(x)
        case 2 | 3 | 4:
            return rng.choice(BINARY)(*rng.sample([x, other], 2))
        case 5:
            return np.where(x > 0.2, other, x * 0.5)
        case 6:
            return x.astype(rng.choice(["float64", "int32", rng.narrow])).astype(rng.choice(["float32", "float64"]))
        case 7:
            return x.sum(rng.randrange(x.ndim), keepdims=rng.random() < 0.5) / 4 if x.ndim else x > 0
        case 8:
            return np.tanh(x @ x.swapaxes(-1, -2)) if x.ndim > 1 else np.stack([x, x + 1])
        case 9:
            return x * np.random.uniform(size=x.shape) if rng.random() < 0.5 else npx.dropout(x, 0.5)
        case 10:
            return np.zeros(x.shape) if rng.random() < 0.5 else np.array(numpy.ones(x.shape))
        case 11:
            return layer(rng, x)
        case 12:
            return x[any_index(rng, x.shape)]
        case 13:
            return x + np.tanh(other[other > 0]).sum()
        case 14:
            return npx.cond(other.sum() > 0.1, lambda: x * other, lambda: np.sin(x + other))
        case 15:
            return Blend()(x, other)
        case 16:
            return Damped()(x)
    return np.broadcast_to(other, x.shape)


def write(rng, pool, x):
    key = any_index(rng, x.shape)
    match rng.randrange(8):
        case 0:
            x[key] = 0.25
        case 1:
            x[key] = fitting(rng, pool, x[key].shape)
        case 2:
            x[key] += fitting(rng, pool, x[key].shape)
        case 3:
            x *= fitting(rng, pool, x.shape)
        case 4:
            x -= 0.5
        case 5:
            np.broadcast_to(fitting(rng, pool, x.shape), x.shape).copyto(x)
        case 6:
            x[x > 0.2] = rng.choice(pool).sum()
        case 7:
            x[x < 0] += np.sin(x[x < 0]).sum()


def takes_second_derivative(seed):
    return seed % 3 != 1


class Program(gluon.HybridBlock):
    def __init__(self, seed, depth=0):
        super().__init__()
        self.seed = seed
        self.weight = gluon.Parameter(shape=(4,), init=mx.init.Uniform(1))
        self.state = gluon.Parameter(shape=(3, 4), init=mx.init.Uniform(1), grad_req="null")
        self.child = Program(f"{seed} child", depth + 1) if depth < 1 else None
        if self.child is not None and random.Random(seed).random() < 0.4:
            self.child.share_parameters({"weight": self.weight})

    def forward(self, *inputs):
        rng = random.Random(self.seed)
        # A gradient that passes through float16 can round the other way, which a second derivative magnifies.
        rng.narrow = "float32" if takes_second_derivative(int(str(self.seed).split()[0])) else "float16"
        pool = [*inputs, self.weight.data(), self.state.data()]
        writes = rng.choice([0, 0.15, 0.3])
        for _ in range(rng.randint(1, 14)):
            x, kind = rng.choice(pool[-4:] if rng.random() < 0.6 else pool), rng.random()
            x = x.astype("float32") if x.dtype == bool else x
            with autograd.pause() if rng.random() < 0.07 else contextlib.nullcontext():
                if kind < writes:
                    if not x._read_only:
                        write(rng, pool, x)
                elif kind < 0.5:
                    pool.append(x.detach() if rng.random() < 0.12 else random_view(rng, x))
                elif kind < 0.505:
                    x.asnumpy()
                elif kind < 0.58 and self.child is not None:
                    is_checkpoint = rng.random() < 0.3 and self.__glueball_graphs__ is not None
                    pool += (autograd.checkpoint(self.child) if is_checkpoint else self.child)(x, rng.choice(pool))
                else:
                    pool.append(compute(rng, pool, x))
        return [pool[-1], *rng.choices(pool, k=rng.randint(0, 3))]


def arguments(rng, call):
    """Variables, arrays computed from them, and an argument list of these and their views."""
    values = numpy.random.default_rng([rng.randrange(2**32), call])
    bases = [np.array(values.uniform(-1, 1, rng.choice(SHAPES))) for _ in range(2)]
    for x in bases:
        if rng.random() < 0.8:
            x.attach_grad()
    computed = [x * 1 if rng.random() < 0.6 else x for x in bases]
    with autograd.pause() if rng.random() < 0.1 else contextlib.nullcontext():
        given = [random_view(rng, x) if rng.random() < 0.3 else x for x in computed]
    if rng.random() < 0.1:
        given.append(random_view(rng, given[0] if call else given[0].copy()))  # overlaps only after the trace
    return [*bases, *computed], given


def observe(seed, hybridize):
    """What three calls show, as pairs of a name and a value. It ends where backward refuses an overwritten value."""
    mx.random.seed(seed)
    block = Program(seed)
    block.initialize()
    block.hybridize(hybridize, exact=seed % 4 == 0)
    parameters = [parameter.data() for parameter in block.collect_params().values()]
    for call in range(3):
        rng = random.Random(seed)
        with autograd.record() if rng.random() < 0.85 else contextlib.nullcontext():
            outside, given = arguments(rng, call)
            rng = random.Random(f"{seed} {call}")  # the same graph is used in other ways
            outputs = block(*given)
            late = rng.choice([*outputs, *given])
            if rng.random() < 0.3 and not late._read_only:
                with autograd.pause() if rng.random() < 0.5 else contextlib.nullcontext():
                    late[random_index(rng, late.shape)] = 1
            arrays = [*outputs, *given, *outside, *parameters]
            for index, x in enumerate(arrays):
                yield f"value {index} of call {call}", x.asnumpy()
            pairs = list(itertools.combinations(arrays, 2))
            yield "aliases", [numpy.shares_memory(a._fetch(), b._fetch()) for a, b in pairs]
            yield "layouts", [(x.strides if x.size else None, x._read_only) for x in arrays]
            chosen = rng.sample([*outputs, *outside[2:]], rng.randint(1, len(outputs)))
            loss = sum((np.sin(x.astype("float64") + index).sum() for index, x in enumerate(chosen)), np.zeros(()))
        yield "on the tape", loss._edge is not None
        variables = [x for x in (*outside[:2], *parameters) if x.grad is not None]
        if loss._edge is not None:
            for x in variables:
                x.grad[...] = 7  # shows which gradients backward leaves alone
            try:
                if call == 2 and variables and takes_second_derivative(seed):
                    with autograd.record():
                        loss = sum((g * g).sum() for g in autograd.grad(loss, variables, create_graph=True))
                loss.backward()
            except RuntimeError:
                if hybridize:
                    raise
                return
            for index, x in enumerate(variables):
                yield f"gradient {index} of call {call}", x.grad.asnumpy()
        for x in parameters:  # a recorded write would otherwise tie the calls together
            x.attach_grad("null" if x.grad is None else "write")
    yield "next draw", np.random.uniform(size=2).asnumpy()


def check(seed):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=gluon.HybridizeWarning)
        expected, hybridized = list(observe(seed, False)), observe(seed, True)
        for (name, wanted), (_, actual) in zip(expected, hybridized, strict=False):
            message = f"{name}, seed {seed}"
            if isinstance(wanted, numpy.ndarray):  # sums may be taken in another order
                scale = numpy.abs(wanted[numpy.isfinite(wanted)].astype(float)).max(initial=1)
                numpy.testing.assert_allclose(actual, wanted, rtol=0, atol=2e-5 * scale, err_msg=message, strict=True)
            else:
                assert actual == wanted, message


@pytest.mark.parametrize("batch", range(8))
def test_hybridized_equals_imperative(batch, device):
    for seed in seeds(40 * batch, 40 * (batch + 1), on_gpu=3):
        check(seed)


class Elementwise(gluon.HybridBlock):
    def forward(self, x, seed):
        rng = random.Random(seed)
        pool = [x, x[::-1].detach()]
        for _ in range(rng.randint(1, 60)):
            a, b = rng.choice(pool[-3:]), rng.choice(pool)
            match rng.randrange(10):
                case 0 | 1:
                    pool.append(rng.choice(UNARY)(a))
                case 2:
                    pool.append(a.astype(rng.choice(["float16", "float32", "float64"])))
                case 3:
                    pool.append(a.T if rng.random() < 0.5 else a[:, ::-1])
                case 4:
                    pool.append(a.copy())
                    pool[-1][1::2] = b[::2]
                case 5:
                    pool.append(a[rng.choices(range(len(a)), k=len(a))])
                case 6:
                    pool.append(a.copy())
                    pool[-1][:, rng.choices(range(len(a)), k=2)] = b[:, :2]
                    pool[-1][b > 0.3] = 0.5
                case _:
                    pool.append(rng.choice(BINARY)(a, b))
        return pool[-1]


def check_bits(seed):
    block, results = Elementwise(), []
    side = random.Random(seed).choice([2, 6, 70])
    for hybridize in (False, True):
        block.hybridize(hybridize)
        x = np.array(numpy.random.default_rng(seed).normal(size=(side, side)))
        x.attach_grad()
        with autograd.record():
            y = block(x, seed)
        if y._edge is not None:
            y.backward()
        results.append([y.asnumpy(), x.grad.asnumpy()])
    for wanted, actual in zip(*results, strict=True):
        numpy.testing.assert_array_equal(actual, wanted, err_msg=f"seed {seed}", strict=True)


def test_elementwise_and_indexing_agree_bit_for_bit(device):
    for seed in seeds(0, 80, on_gpu=12):
        check_bits(seed)
