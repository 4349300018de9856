"""A hybridized random program does what it does imperatively, and does it through graphs. So does an exported one, at
any size that it takes.

`make fuzz` runs many more, by `GLUEBALL_FUZZ_PROGRAMS` and `GLUEBALL_FUZZ_SEED`.
"""

import collections
import os
import random
import re
import warnings

import hypothesis
import numpy
import onnx
import pytest
from hypothesis import strategies

import glueball as mx
from exportable import session_for
from glueball import autograd, gluon, np
from glueball.graph.runtime.executable import Executable
from glueball.graph.runtime.retracing import Retracer
from helpers import seeds
from random_blocks import BINARY, UNARY, Case, observe
from random_sizes import SizedProgram, inputs_at, sizes_for
from random_state import GUARDED, UNGUARDED

PROGRAMS, SEED = int(os.environ.get("GLUEBALL_FUZZ_PROGRAMS", 400)), int(os.environ.get("GLUEBALL_FUZZ_SEED", 0))
BATCH = 100 if PROGRAMS < 10_000 else 1000
SIZED_BATCH = 24  # for each 400 of the others, since each is exported twice and called at many sizes

holders = strategies.lists(strategies.sampled_from([*GUARDED, *GUARDED, *UNGUARDED]), max_size=3).map(tuple)
change = strategies.none() | strategies.tuples(strategies.sampled_from(["block", "child"]), strategies.integers(0, 3))
cases = strategies.builds(
    Case,
    seed=strategies.just(0),
    holders=holders,
    child_holders=holders,
    changes=strategies.tuples(change, change),
    inputs=strategies.sampled_from(["dense", "sparse", "flat", "outliers"]),
    noise=strategies.just(0),
    exact=strategies.sampled_from([False, False, False, True]),
)


def first_difference(expected, observed):
    for (name, wanted), (_, actual) in zip(expected, observed, strict=False):
        if not isinstance(wanted, numpy.ndarray):
            if actual != wanted:
                return f"{name}: {actual}, not {wanted}"
            continue
        scale = numpy.abs(wanted[numpy.isfinite(wanted)].astype(float)).max(initial=1)
        try:  # sums may be taken in another order
            numpy.testing.assert_allclose(actual, wanted, rtol=0, atol=2e-5 * scale, strict=True)
        except AssertionError as error:
            return f"{name}: {error}"
    return None


def is_equal(expected, observed):
    """The quick way, for most."""
    return all(
        (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()) if isinstance(a, numpy.ndarray) else a == b
        for (_, a), (_, b) in zip(expected, observed, strict=False)
    )


def check(case, counts):
    expected = list(observe(case, False))
    counts["plans"] = counts["retraced calls"] = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gluon.HybridizeWarning)
        observed = [seen for _, seen in zip(expected, observe(case, True), strict=False)]
    if not is_equal(expected, observed) and (difference := first_difference(expected, observed)):
        # A sum that lands on a threshold, or goes into the sine of a large number, magnifies rounding.
        disturbed = (observe(case._replace(noise=noise), False) for noise in (2e-7, 3e-7, 4e-7))
        assert any(first_difference(expected, each) for each in disturbed), difference
        counts["ill-conditioned"] += 1
    elif any("runs imperatively" in str(warning.message) for warning in caught) or not counts["plans"]:
        counts["fell back"] += 1
    else:
        counts["retraced" if counts["retraced calls"] else "proved"] += 1


@pytest.fixture
def counts(monkeypatch):
    counts = collections.Counter()

    def counting(kind, name):
        def run(*args, run=kind.run):
            counts[name] += 1
            return run(*args)

        monkeypatch.setattr(kind, "run", run)

    counting(Executable, "plans")
    counting(Retracer, "retraced calls")
    return counts


def drawn_cases(numbers):
    """One for each of these seeds."""
    drawn = []

    @hypothesis.seed(numbers[0])
    @hypothesis.settings(
        max_examples=len(numbers),
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def draw(case):
        drawn.append(case)

    draw()
    return [case._replace(seed=seed) for case, seed in zip(drawn, numbers, strict=True)]


@pytest.mark.parametrize("batch", range(PROGRAMS // BATCH))
def test_hybridized_equals_imperative(batch, device, counts):
    first = SEED + batch * BATCH
    count = len(drawn := drawn_cases(seeds(first, first + BATCH, on_gpu=6)))
    failures = []
    for case in drawn:
        try:
            check(case, counts)
        except Exception as error:
            failures.append(f"{case}: {error!r}")
    assert not failures, "\n".join(failures)
    shares = {name: counts[name] / count for name in ("proved", "retraced", "fell back", "ill-conditioned")}
    print(shares)
    assert shares["proved"] + shares["retraced"] > 0
    if count == BATCH:
        assert min(shares["proved"], shares["retraced"]) > 0.2
        assert shares["fell back"] < 0.2
        assert shares["ill-conditioned"] < 0.03


@pytest.mark.parametrize(
    "case",
    [
        # `grad` goes only the ways that lead to its variables, and so does not mind what the others read.
        Case(50214, ("method", "cell", "property"), (), (None, ("block", 0))),
        Case(12036, (), ("random",), (None, None)),
        Case(68292, (), ("slot",), (("child", 0), ("block", 0)), "sparse"),
        # A value is overwritten that backward needs only to recompute another.
        Case(8315, ("default", "iterator", "namespace"), ("iterator", "iterator", "namespace"), (), "outliers"),
        # One part of an array is kept for backward, and another is overwritten.
        Case(84971, ("reloaded code",), ("reloaded code",), (None, None), "sparse"),
        Case(92444, ("method",), ("global",), (("child", 1), None)),
        Case(46205, ("iterator", "base class", "namespace"), ("iterator", "base class", "namespace"), (None, None)),
        # A segment falls back, and returns a view with an axis of size 1.
        Case(203839, ("counter",) * 3, ("counter",) * 3, (None, None)),
        Case(202453, ("partial", "class"), ("partial", "class"), (("block", 1), ("block", 1)), "sparse"),
        # An assignment has a 0-d array in its key.
        Case(5914, (), (), (("child", 0), ("block", 0))),
        # A detached view with gaps is written to and returned.
        Case(53150, ("namespace", "method", "dict"), (), (None, None)),
    ],
    ids=lambda case: str(case.seed),
)
def test_rare_programs(case, counts):
    check(case, counts)
    assert not counts["ill-conditioned"]


def outcome(run, sizes):
    """The results and then the inputs, which may have been written to; or the error."""
    try:
        return [numpy.array(x) for x in run(inputs_at(sizes))]
    except Exception as error:
        return error


def predicting(block):
    return lambda inputs: [*block(*inputs), *inputs]


def differentiating(block):
    def run(inputs):
        for x in inputs:
            x.attach_grad()
        with autograd.record():
            loss = sum(np.sin(y).sum() for y in block(*(x * 1 for x in inputs)))
        loss.backward()
        return [loss, *(x.grad for x in inputs)]

    return run


def exported_forms(seed, example, folder):
    """By their names. ONNX may refuse a program, for a stated reason."""
    block, inputs = SizedProgram(seed), inputs_at(example)
    imported = gluon.SymbolBlock.imports(block.export(folder / "net", inputs=inputs)[0])
    imported.hybridize(seed % 4 == 0)
    try:
        session = session_for(mx.onnx.export(block, folder / "net.onnx", *inputs))
    except RuntimeError as error:
        if "plain number how many elements a mask picks" not in str(error):
            raise
        return {"exported": predicting(imported)}
    names = [x.name for x in onnx.load(folder / "net.onnx").graph.output]

    def through_onnx(inputs):
        results = dict(zip(names, session(inputs), strict=True))
        return [*map(results.get, names[:3]), *(results.get(f"data{n}_updated", x) for n, x in enumerate(inputs))]

    return {"exported": predicting(imported), "ONNX": through_onnx}


def check_sizes(seed, folder, counts):
    block, hybridized = SizedProgram(seed), SizedProgram(seed)
    hybridized.hybridize()
    all_sizes = sizes_for(seed)
    example = next((x for x in all_sizes if all(x) and isinstance(outcome(predicting(block), x), list)), None)
    forms = {"hybridized": predicting(hybridized), **(exported_forms(seed, example, folder) if example else {})}
    for sizes in all_sizes:
        wanted = outcome(predicting(block), sizes)
        pairs = {name: (wanted, outcome(run, sizes)) for name, run in forms.items()}
        if isinstance(gradients := outcome(differentiating(block), sizes), list):  # it may overwrite what it needs
            pairs["gradients"] = gradients, outcome(differentiating(hybridized), sizes)
        counts["calls"] += isinstance(wanted, list)
        for name, (expected, got) in pairs.items():
            note = f"{name} at {sizes}, from {example}"
            if isinstance(expected, Exception):
                assert isinstance(got, Exception), f"{note}: no error, but imperatively {expected!r}"
            elif isinstance(got, Exception):
                is_clear = re.search(r"relies on|the exported \w+ takes|invalid dimensions", str(got))
                assert is_clear, f"{note}: {got!r}"
                assert name in ("exported", "ONNX"), f"{note}: {got!r}"
            else:
                difference = first_difference(enumerate(expected), enumerate(got))
                assert difference is None, f"{note}: {difference}"
                counts[name] += 1


@pytest.mark.filterwarnings("ignore:the (exported|ONNX)", "ignore::glueball.gluon.HybridizeWarning")
@pytest.mark.parametrize("batch", range(max(PROGRAMS // 400, 1)))
def test_at_many_sizes_hybridized_exported_and_onnx_equal_imperative(batch, tmp_path):
    counts, failures, first = collections.Counter(), [], SEED + batch * SIZED_BATCH
    for seed in range(first, first + SIZED_BATCH):
        try:
            check_sizes(seed, tmp_path, counts)
        except Exception as error:
            failures.append(f"seed {seed}: {error!r}")
    assert not failures, "\n".join(failures)
    print(counts)
    assert min(counts["exported"], counts["ONNX"]) > 0.65 * counts["calls"]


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
