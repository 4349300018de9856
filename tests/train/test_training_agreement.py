"""Results and signatures of optimizers, schedules and initializers, recorded from MXNet 2.0.0b1."""

import runpy
import sys
from pathlib import Path

import numpy
import pytest

import glueball as mx
from alias_removal import uninstall

SAMPLES = Path(__file__).parents[1] / "samples"
PROGRAMS = runpy.run_path(str(SAMPLES / "training_scenarios.py"))
SCENARIOS = PROGRAMS["SCENARIOS"]


# These follow the paper in Glueball, and MXNet in the alias.
CONVENTIONS = ["adamw_tuned", "adamw"]


def assert_is_recorded(name, library):
    with numpy.load(SAMPLES / "mxnet2-training.npz") as recorded:
        numpy.testing.assert_allclose(numpy.array(SCENARIOS[name](library)), recorded[name], 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in CONVENTIONS])
def test_results_are_mxnets(name):
    assert_is_recorded(name, mx)


def test_the_alias_keeps_mxnets_conventions():
    mx.compat.install("2.0")
    try:
        for name in CONVENTIONS:
            assert_is_recorded(name, sys.modules["mxnet"])
    finally:
        uninstall()


def test_signatures_are_mxnets_but_for_two_defaults():
    with numpy.load(SAMPLES / "mxnet2-training.npz") as recorded:
        expected = [line.replace("multi_precision=False", "multi_precision=True") for line in recorded["signatures"]]
    expected = [line.replace("rho=0.9 momentum=0.9", "rho=0.9 momentum=None") for line in expected]
    # Only the alias takes these idle arguments.
    expected = [line.removesuffix(" compression_params=None update_on_kvstore=None") for line in expected]
    assert PROGRAMS["signatures"](mx) == expected
