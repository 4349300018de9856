"""The Array API namespace: its names, its answers about dtypes, and its use by other code."""

import array
import inspect
import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import array_api_strict as strict
import numpy
import pytest

import glueball as mx
from glueball import array_api as xp
from glueball import np
from helpers import Counted, recorded, variable

INFO = xp.__array_namespace_info__()
DTYPES = list(strict.__array_namespace_info__().dtypes())
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric"]


def parameters(function):
    """array-api-strict has a marker of its own for a default of None that older versions lack."""
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, None if "UNDEF" in repr(p.default) else p.default) for p in listed]


@pytest.mark.parametrize(("mine", "theirs"), [(xp, strict), (xp.linalg, strict.linalg), (xp.fft, strict.fft)])
def test_the_names_and_signatures_are_the_standard_s(mine, theirs):
    names = {name for name in theirs.__all__ if "flags" not in name.lower()} - {"Device", "__version__"}
    assert set(mine.__all__) - {"array", "eig", "eigvals"} == names - {"eig", "eigvals"}
    for name in mine.__all__:
        if inspect.isfunction(function := getattr(theirs, name, None)):
            assert parameters(getattr(mine, name)) == parameters(function), name
            assert pickle.loads(pickle.dumps(getattr(mine, name))) is getattr(mine, name)


def test_an_array_leads_to_the_namespace():
    x = np.ones(2)
    for version in (None, "2021.10", "2021.12", "2022.12", "2023.12", "2024.12", xp.__array_api_version__):
        assert x.__array_namespace__(version) is x.__array_namespace__(api_version=version) is xp
    for version in ("2020.09", "2021.24"):
        with pytest.raises(ValueError, match=f"unknown version '{version}'"):
            x.__array_namespace__(version)
    assert x.__array_namespace__().array is np.array


def test_questions_about_dtypes():
    for first, second in itertools.product(DTYPES, DTYPES):
        mine, theirs = ([getattr(space, name) for name in (first, second)] for space in (xp, strict))
        assert xp.can_cast(*mine) is xp.can_cast(xp.ones(1, dtype=mine[0]), mine[1]) is strict.can_cast(*theirs)
        assert xp.isdtype(*mine) is strict.isdtype(*theirs)
        for other, theirs_other in [(mine[1], theirs[1]), *((x, x) for x in (True, 1, 1.0, 1j))]:
            try:
                want = strict.result_type(theirs[0], theirs_other)
            except TypeError:
                continue
            assert getattr(strict, xp.result_type(mine[0], other).name) == want
    assert xp.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "bool"])
def test_limits_are_python_numbers(name):
    function = "iinfo" if "int" in name else "finfo"
    want = vars(getattr(strict, function)(getattr(strict, name)))
    for given in (getattr(xp, name), xp.ones(1, dtype=name)):
        got = getattr(xp, function)(given)._asdict()
        assert getattr(strict, got.pop("dtype").name) == want["dtype"]
        assert {key: repr(value) for key, value in got.items()} == {k: repr(v) for k, v in want.items() if k != "dtype"}


def test_the_namespace_describes_itself():
    theirs = strict.__array_namespace_info__()
    for kind in [None, *KINDS, ("bool", "real floating")]:
        assert INFO.dtypes(kind=kind) == {name: getattr(xp, name) for name in theirs.dtypes(kind=kind)}
    made = [xp.asarray(1.0), xp.asarray(1j), xp.asarray(1), xp.argmax(xp.ones(2))]
    assert INFO.default_dtypes() == {kind: x.dtype for kind, x in zip(theirs.default_dtypes(), made, strict=True)}
    assert INFO.capabilities().keys() == theirs.capabilities().keys()
    most = INFO.capabilities()["max dimensions"]
    assert xp.ones((1,) * most).ndim == most
    with pytest.raises(ValueError, match="at most"):
        xp.ones((1,) * (most + 1))
    with mx.cpu(1):
        assert INFO.default_device() is xp.ones(1).device is mx.cpu(1)
        assert [xp.asarray(numpy.ones(1), device=d).device for d in INFO.devices()] == list(INFO.devices())


@pytest.mark.parametrize("make", [np.array, numpy.array, lambda values: array.array("f", values)])
def test_asarray_copies_only_if_it_must(make):
    for copy in (None, False, True):
        source = make([1.0, 2.0])
        xp.asarray(source, copy=copy)[0] = 5
        assert source[0] == (1 if copy else 5)
    assert xp.asarray(source, dtype=xp.int8).tolist() == [1, 2]
    for change in ({"dtype": xp.int8}, {"device": mx.cpu(1)}):
        with pytest.raises(ValueError, match="copy=False"):
            xp.asarray(source, copy=False, **change)


def test_asarray_copies_what_it_cannot_share():
    unaligned = numpy.frombuffer(bytearray(9), "float32", offset=1)
    for source in (unaligned, numpy.zeros(2, ">f4"), [0.0, 0.0]):
        assert xp.asarray(source).tolist() == [0, 0]
        with pytest.raises(ValueError, match="copy=False"):
            xp.asarray(source, copy=False)


def test_asarray_keeps_the_precision_of_arrays_in_a_list():
    assert xp.asarray([xp.asarray(0.1, dtype=xp.float64), 0.2]).tolist() == [0.1, 0.2]
    assert xp.asarray([xp.zeros(2, dtype=xp.float64), range(2)]).tolist() == [[0, 0], [0, 1]]


def test_only_numbers_fill_an_array():
    with pytest.raises(TypeError, match="must hold numbers"):
        xp.full(2, "a")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: xp.take(x, xp.arange(1)), "needs an axis"),
        (lambda x: xp.squeeze(x, None), "needs the axes"),
        (lambda x: xp.linalg.qr(x, mode="r"), "'reduced' or 'complete'"),
        (lambda x: x.to_device(mx.cpu(), stream=1), "stream must be None"),
    ],
)
def test_mistake_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(xp.ones((2, 2)))


def test_gradients_and_graphs_pass_through_the_namespace():
    def function(x):
        space = x.__array_namespace__()
        picked = space.take(space.sort(x[x > 0], descending=True), space.arange(2))
        return space.sum(space.pow(space.squeeze(picked[None], 0), 0.5)) + space.linalg.vector_norm(x, ord=1)

    for block in (function, hybridized := Counted(function)):
        for values, gradient in (([4, -1, 16, 1], [1.25, -1, 1.125, 1]), ([1, -1, -2, 4], [1.5, -1, -1, 1.25])):
            x = variable(values)
            recorded(block, x).backward()
            assert x.grad.tolist() == gradient
    assert "retraced graph" in hybridized.explain()  # the namespace could be any module


def test_scikit_learn_fits_on_arrays():
    """SciPy reads its switch when it is imported, hence the process."""
    script = Path(__file__).with_name("scikit_learn_fits.py")
    run = subprocess.run(
        [sys.executable, script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
