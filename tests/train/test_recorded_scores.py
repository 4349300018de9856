"""Losses, metrics and signatures recorded from MXNet 2.0.0b1."""

import json
import operator
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import glueball as mx

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "scores.py"))
RECORDED = json.loads(Path(SCRIPT["__file__"]).with_suffix(".json").read_text())


def cases(kind):
    pairs = zip(SCRIPT[kind.upper()], RECORDED[kind], strict=True)
    return pytest.mark.parametrize(("case", "expected"), [pytest.param(*pair, id=pair[0][0]) for pair in pairs])


@cases("losses")
def test_losses_and_their_gradients(case, expected, hybridize):
    for result, wanted in zip(SCRIPT["loss_results"](mx, case, hybridize), expected, strict=True):
        assert_allclose(result, wanted, rtol=1e-5, atol=2e-6, strict=True)


@cases("metrics")
def test_metrics(case, expected):
    assert SCRIPT["metric_result"](mx, case) == [expected[0], pytest.approx(expected[1], rel=1e-6)]


def test_signatures():
    # Slicing a Compose needs to make an empty one.
    expected = RECORDED["signatures"] | {
        f"data.vision.transforms.{kind}Compose": "transforms=()" for kind in ("", "Hybrid")
    }
    # Only the alias takes this idle argument.
    expected = {name: x.removesuffix("use_shared_mem=False").rstrip() for name, x in expected.items()}
    assert {name: SCRIPT["signature"](operator.attrgetter(name)(mx.gluon)) for name in expected} == expected
