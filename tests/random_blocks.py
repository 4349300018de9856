"""Random hybrid blocks, and all that calling them shows: values, gradients, aliases and state."""

import contextlib
import itertools
import random
from typing import NamedTuple

import numpy

import glueball as mx
from glueball import autograd, gluon, np, npx
from programs import any_index, fitting, random_index, random_view
from random_state import make_state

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


class Case(NamedTuple):
    seed: int  # of the operators and the inputs
    holders: tuple = ()  # that lie between the block and a number that it reads
    child_holders: tuple = ()
    changes: tuple = ()  # for each call after the first, whose number changes and at which holder
    inputs: str = "dense"
    exact: bool = False
    noise: float = 0  # relative, on the inputs and the parameters

    @property
    def takes_second_derivative(self):
        return self.seed % 3 != 1 and self.inputs != "outliers"


class Operators:
    """A function of its seed and the number. Guards are told so, since they could not prove it of a generator."""

    __glueball_unguarded__ = True

    def __init__(self, case, seed):
        self.case, self.seed = case, seed

    def run(self, block, number, inputs):
        rng = random.Random(f"{self.seed} {number % 2 if self.case.seed % 2 else 0}")
        # A gradient that passes through float16 can round the other way, which a second derivative magnifies.
        rng.narrow = "float16" if self.case.seed % 3 == 1 and self.case.inputs != "outliers" else "float32"
        pool = [*inputs, block.state.data(), block.weight.data() * (number / 8)]
        writes = rng.choice([0, 0, 0.15, 0.3])
        for _ in range(rng.randint(1, 10)):
            x, kind = rng.choice(pool[-4:] if rng.random() < 0.6 else pool), rng.random()
            x = x.astype("float32") if x.dtype == bool else x
            with autograd.pause() if rng.random() < 0.05 else contextlib.nullcontext():
                if kind < writes:
                    is_state = x._storage is block.state.data()._storage
                    with autograd.pause() if is_state and rng.random() < 0.9 else contextlib.nullcontext():
                        if not x._read_only:
                            write(rng, pool, x)
                elif kind < 0.45:
                    pool.append(x.detach() if rng.random() < 0.12 else random_view(rng, x))
                elif kind < 0.452:
                    x.asnumpy()
                elif kind < 0.58 and block.child is not None:
                    is_checkpoint = rng.random() < 0.3 and block.__glueball_graphs__ is not None
                    pool += (autograd.checkpoint(block.child) if is_checkpoint else block.child)(x, rng.choice(pool))
                else:
                    pool.append(compute(rng, pool, x))
        return [pool[-1], *rng.choices(pool, k=rng.randint(0, 3))]


class Program(gluon.HybridBlock):
    def __init__(self, case, is_child=False):
        super().__init__()
        self.operators = Operators(case, f"{case.seed} {is_child}")
        self.held, self.read, self.change = make_state(case.child_holders if is_child else case.holders)
        self.weight = gluon.Parameter(shape=(4,) if case.seed % 4 else (4, 4))
        self.state = gluon.Parameter(shape=(3, 4), grad_req="null")
        self.child = None if is_child else Program(case, is_child=True)
        if not is_child and case.seed % 5 < 2:
            self.child.share_parameters({"weight": self.weight})

    def forward(self, *inputs):
        return self.operators.run(self, self.read(self.held), inputs)


def values_of(kind, rng, shape):
    values = rng.uniform(-1, 1, shape)
    match kind:
        case "sparse":
            return values * (rng.random(shape) < 0.2)
        case "flat":
            return numpy.where(rng.random(shape) < 0.9, rng.choice([0, 0.5, -1]), values)
        case "outliers":
            return values * numpy.where(rng.random(shape) < 0.05, 1e4, 1)
    return values


def disturbed(values, noise):
    return values * (1 + noise * numpy.random.default_rng(int(noise * 1e9)).uniform(-1, 1, values.shape))


def arguments(case, rng, call):
    """Variables, arrays computed from them, and an argument list of these and their views."""
    values = numpy.random.default_rng([rng.randrange(2**32), call])
    bases = [np.array(disturbed(values_of(case.inputs, values, rng.choice(SHAPES)), case.noise)) for _ in range(2)]
    for x in bases:
        if rng.random() < 0.8:
            x.attach_grad()
    computed = [x * 1 if rng.random() < 0.6 else x for x in bases]
    with autograd.pause() if rng.random() < 0.1 else contextlib.nullcontext():
        given = [random_view(rng, x) if rng.random() < 0.3 else x for x in computed]
    if rng.random() < 0.05:
        given.append(random_view(rng, given[0] if call else given[0].copy()))  # overlaps only after the trace
    return [*bases, *computed], given


def observe(case, hybridize):
    """What the calls show, as pairs of a name and a value. It ends where backward refuses an overwritten value."""
    mx.random.seed(seed := case.seed)
    block = Program(case)
    for number, parameter in enumerate(dict.fromkeys(block.collect_params().values())):
        values = numpy.random.default_rng([seed, number]).uniform(-1, 1, parameter.shape)
        parameter.set_data(disturbed(values, case.noise))
    block.hybridize(hybridize, exact=case.exact)
    parameters = [parameter.data() for parameter in block.collect_params().values()]
    for call, change in enumerate([None, *case.changes]):
        if change is not None:
            owner = block.child if change[0] == "child" else block
            owner.held = owner.change(change[1], call + 2)
        rng = random.Random(seed)
        with autograd.record() if rng.random() < 0.85 else contextlib.nullcontext():
            outside, given = arguments(case, rng, call)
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
                if call == 2 and variables and case.takes_second_derivative:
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
    yield "next number", block.read(block.held)
