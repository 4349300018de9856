"""The legacy operators and Gluon 1 against what MXNet 1.9.1 gave."""

import runpy
from pathlib import Path

import numpy
import pytest

from glueball.compat import operators
from glueball.compat.operators.table import OPERATORS, LegacyOperator
from glueball.gluon import HybridizeWarning
from old_mxnet import assert_as_recorded, recorded, sample_module

expressions, PROGRAMS = sample_module("expressions"), sample_module("programs_1").PROGRAMS
OF_EXPRESSIONS, OF_PROGRAMS = recorded("expressions"), recorded("programs")


@pytest.mark.parametrize("line", expressions.LINES, ids=lambda line: line[:60])
def test_expression(mx, line):
    wanted = dict(OF_EXPRESSIONS[expressions.key_of(line)])
    found = expressions.evaluated(mx, line, differentiates=not wanted.pop("has no gradient", False))
    assert [part for part in found if "result" in part] == [part for part in wanted if "result" in part]
    for part in sorted(found | wanted, reverse=True):
        zeros = numpy.zeros_like((found | wanted)[part])
        assert_as_recorded(found.get(part, zeros), wanted.get(part, zeros), part)


@pytest.mark.parametrize("line", expressions.LINES, ids=lambda line: line[:60])
def test_expression_hybridized(mx, line):
    operands = expressions._operands(mx.nd, [])
    weights = {}

    def w(*shape):
        return weights[shape] if shape in weights else weights.setdefault(shape, operands["w"](*shape))

    class Line(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, given):
            return function(F, numpy, lambda *shape: given[str(shape)], **{name: given[name] for name in names})

    names = [name for name in operands if name != "w"]
    function = eval(f"lambda nd, numpy, w, {', '.join(names)}: ({line})")
    expected = function(mx.nd, numpy, w, **{name: operands[name] for name in names})
    block = Line()
    block.hybridize(exact=True, strict=True)
    for _ in range(2):
        found = block({**{name: operands[name] for name in names}, **{str(shape): x for shape, x in weights.items()}})
        for ours, theirs in zip(*(x if isinstance(x, tuple | list) else [x] for x in (found, expected)), strict=True):
            assert type(ours) is mx.nd.NDArray
            numpy.testing.assert_array_equal(ours.asnumpy(), theirs.asnumpy(), strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(mx, name):
    found = PROGRAMS[name](mx)
    assert len(found) == len(OF_PROGRAMS[name])
    for at, value in enumerate(found):
        assert_as_recorded(value, OF_PROGRAMS[name][str(at)], f"value {at}")


SAMPLERS = {
    "uniform": ((1, 3), 2, 1 / 3),
    "normal": ((1, 3), 1, 9),
    "gamma": ((2, 3), 6, 18),
    "exponential": ((4,), 1 / 4, 1 / 16),
    "poisson": ((4,), 4, 4),
    "negative_binomial": ((3, 0.4), 4.5, 11.25),
    "generalized_negative_binomial": ((2, 0.5), 2, 4),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_has_its_mean_and_variance(mx, name):
    (settings, mean, variance), nd, count = SAMPLERS[name], mx.nd, 20_000
    own = (1 / settings[0],) if name == "exponential" else settings
    draws = [
        getattr(nd, f"random_{name}")(*settings, shape=count),
        getattr(nd.random, name)(*own, shape=(count,)),
        getattr(nd.random, name)(*own, out=nd.zeros(count)),
        getattr(nd.random, f"{name}_like")(nd.zeros(count), *settings),
        getattr(nd, f"sample_{name}")(*(nd.array([1, x]) for x in settings), shape=count)[1],
    ]
    for x in draws:
        assert (x.shape, x.dtype) == ((count,), numpy.float32)
        assert abs(x.asnumpy().mean() - mean) < 5 * (variance / count) ** 0.5
        assert x.asnumpy().var() == pytest.approx(variance, rel=0.12)


def test_other_draws(mx):
    nd = mx.nd
    chances = nd.array([[0, 0.25, 0.75], [1, 0, 0]])
    chosen, logarithms = nd.random.multinomial(chances, 4000, get_prob=True)
    assert (chosen.shape, chosen.dtype, nd.sample_multinomial(chances).shape) == ((2, 4000), numpy.int32, (2,))
    assert numpy.bincount(chosen.asnumpy()[0]) / 4000 == pytest.approx([0, 0.25, 0.75], abs=0.03)
    assert logarithms.exp().asnumpy() == pytest.approx(numpy.take_along_axis(chances.asnumpy(), chosen.asnumpy(), 1))
    whole = nd.random.randint(2, 5, 99)
    assert (whole.dtype, set(whole.asnumpy())) == (numpy.int32, {2, 3, 4})
    shuffled = nd.shuffle(nd.arange(50)).asnumpy().tolist()
    assert shuffled != sorted(shuffled) == list(range(50))
    assert (mx.random.uniform().shape, nd.random.randn(2, 3, loc=50).min().asscalar() > 40) == ((1,), True)
    pixels = nd.arange(4).reshape(2, 2, 1)
    for flip in (nd.image.random_flip_left_right, nd.image.random_flip_top_bottom):
        assert len({flip(pixels).asnumpy().tobytes() for _ in range(30)}) == 2


def test_every_legacy_operator_has_a_recorded_case(mx, monkeypatch):
    """By the code of its function, which the members of a family share. Graphs and samplers have tests of their own."""
    seen, call = set(), LegacyOperator.__call__
    monkeypatch.setattr(LegacyOperator, "__call__", lambda op, *a, **k: seen.add(op.function) or call(op, *a, **k))
    for line in expressions.LINES:
        expressions.evaluated(mx, line, differentiates=False)
    codes = {getattr(function, "__code__", function) for function in seen}
    missed = {op.name for op in OPERATORS.values() if getattr(op.function, "__code__", op.function) not in codes}
    elsewhere = ("random", "sample", "shuffle", "_np", "_scalar", "Scalar", "Custom", "uniform", "normal", "_full")
    assert [name for name in sorted(missed) if not any(part in name for part in elsewhere)] == []


def test_a_custom_operator_makes_its_block_run_imperatively(mx):
    PROGRAMS["custom_gradients"](mx)
    block = mx.gluon.nn.HybridLambda(lambda F, x: F.Custom(x, x, factor=2, op_type="scaled"))
    block.hybridize()
    with pytest.warns(HybridizeWarning, match="custom operator 'scaled'"):
        assert block(mx.nd.array([3])).asscalar() == 18


def test_no_two_operators_have_one_name(monkeypatch):
    class Table(dict):
        def __setitem__(self, name, operator):
            assert self.setdefault(name, operator) is operator, name

    monkeypatch.setattr(operators.table, "OPERATORS", defined := Table())
    for family in set(Path(operators.__file__).parent.glob("[!_]*.py")) - {Path(operators.table.__file__)}:
        runpy.run_path(family)
    assert OPERATORS.keys() - defined.keys() <= {"Custom"}  # which is defined elsewhere
