"""The first-use comparison, with a library that copies its operand rightly or wrongly."""

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import np
from glueball.backends.builder import Builder
from glueball.backends.cuda import fallback, runtime, transfers
from glueball.backends.cuda.libraries import compared
from glueball.backends.lowering import pointwise

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]
SIZE = 40


@pytest.fixture(autouse=True)
def _nothing_is_known(monkeypatch):
    monkeypatch.setattr(fallback, "noted", {})
    monkeypatch.setattr(compared, "trusted", set())
    monkeypatch.setattr(compared, "refused", set())


class Copy:
    engine, workspace, calls = "copy", 0, 0

    def __init__(self, flaw=lambda target: None):
        self._flaw = flaw

    def __call__(self, source, target, workspace):
        self.calls += 1
        transfers.copy_bytes(target, source, 4 * SIZE)
        self._flaw(target)


def copier(find, kind=()):
    x = np.empty(SIZE)
    builder = Builder(x.device)
    source, out = builder.input(x), builder.new(x.shape, x.dtype)
    if not compared.run(builder, "a copy", kind, find, lambda by, x, out: pointwise.copy(by, out, x), [source], [out]):
        return None
    program = builder.finish([pointwise.claim(builder, out)])
    return lambda x: program([x], (x.device,))[0].asnumpy()


def values(first=1.0, rest=1.0):
    return numpy.array([first, *rest * numpy.arange(1, SIZE)], "float32")


def zero_last(target):
    transfers.set_bytes(target + 4 * (SIZE - 1), 0, 4)


def nan_first(target):
    transfers.set_bytes(target, 0xFF, 4)


def fail(*_):
    raise RuntimeError("out of order")


@pytest.mark.parametrize("x", [values(), values(0, 0), values(numpy.nan), values(-numpy.inf)])
def test_a_right_library_is_compared_once_for_all_programs(x):
    plan = Copy()
    assert_array_equal(copier(lambda: plan)(np.array(x)), x)
    plan.calls = 0
    assert_array_equal(copier(lambda: plan)(np.array(x)), x)
    assert plan.calls == 1
    assert not fallback.noted


@pytest.mark.parametrize("first", [values(), values(0, 0), values(numpy.nan, 0)])
@pytest.mark.parametrize(("flaw", "reason"), [(zero_last, "differed"), (nan_first, "differed"), (fail, "out of order")])
def test_a_wrong_library_is_noted_once_and_never_used_again(first, flaw, reason, caplog):
    plan = Copy(flaw)
    copy = copier(lambda: plan)
    assert_array_equal(copy(np.array(first)), first)
    plan.calls = 0
    assert_array_equal(copy(np.array(values())), values())
    assert plan.calls == 0
    assert copier(lambda: plan) is None
    assert [reason in message for message in caplog.messages] == [True]


def test_an_error_in_planning_is_noted_but_a_missing_plan_is_not():
    assert copier(lambda: None) is None
    assert not fallback.noted
    assert copier(fail) is None
    assert fallback.noted == {"a copy": "out of order"}


@pytest.mark.parametrize("find", [fail, lambda: Copy(fail), lambda: Copy(zero_last)])
def test_a_failure_leaves_other_kinds_of_call_to_the_library(find):
    if copy := copier(find, "odd"):
        copy(np.array(values()))
    assert fallback.noted
    plan = Copy()
    assert_array_equal(copier(lambda: plan)(np.array(values())), values())
    assert plan.calls


def test_a_misaligned_view_goes_to_our_own_kernels():
    plan, x = Copy(), np.arange(SIZE + 1.0)
    assert_array_equal(copier(lambda: plan)(x[1:]), numpy.arange(1, SIZE + 1))
    assert plan.calls == 0
    assert not fallback.noted


def test_switching_tf32_finds_another_plan_whatever_workspace_it_needs(monkeypatch):
    class Roomy(Copy):
        workspace = 4096

        def __call__(self, source, target, workspace):
            transfers.set_bytes(workspace, 0, self.workspace)
            super().__call__(source, target, workspace)

    plans = {False: Copy(), True: Roomy()}
    copy, x = copier(lambda: plans[runtime.allows_tf32]), np.array(values())
    copy(x)
    monkeypatch.setattr(runtime, "allows_tf32", True)
    assert_array_equal(copy(x), values())
    assert plans[True].calls
    assert not fallback.noted
