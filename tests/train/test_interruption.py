"""Ctrl-C at any moment leaves every scope, and the model computes what it did before."""

import gc

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from glueball import autograd, gluon, np
from glueball.blocks.replicas import block_arguments
from glueball.gluon import nn
from glueball.pyx.state import current_state
from moments import at_moment


def interrupted(function, moment):
    """The error if it came to that moment, and how many it passed: those at which Python looks for signals."""

    def interrupt():
        raise KeyboardInterrupt

    try:
        return None, at_moment(moment, interrupt, function)
    except KeyboardInterrupt as error:
        return error, moment  # a prompt keeps the error too, and with it the frames


def scopes():
    state = current_state()
    return state.recording, state.training, state.tracer, state.inspector, mx.current_device(), block_arguments.get()


@pytest.mark.parametrize(
    "make_scope",
    [autograd.record, autograd.train_mode, autograd.detect_anomaly, mx.profiler.Profiler, lambda: mx.cpu(1)],
)
def test_a_scope_is_left(make_scope):
    def enter():
        with make_scope():
            assert scopes() != outside

    outside = scopes()
    for moment in range(1, interrupted(enter, None)[1] + 1):
        assert interrupted(enter, moment)[0]
        assert scopes() == outside


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one in a finalizer
@pytest.mark.parametrize("mode", ["imperative", "replayed", "traced"])
def test_the_step_after_an_interrupted_one_is_right(mode):
    net = nn.HybridSequential()
    net.add(nn.Dense(4, activation="tanh"), nn.BatchNorm(), nn.Dense(2))
    net.initialize()
    x = np.random.normal(size=(6, 3))
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0})

    def step():
        with autograd.record():
            loss = (net(x) ** 2).sum()
        loss.backward()
        gradient = net[0].weight.grad().asnumpy()
        trainer.step(6)
        return gradient

    outside, wanted = scopes(), step()
    net.hybridize(mode != "imperative")
    step()

    def step_in_mode():
        if mode == "traced":
            net.hybridize()
        step()

    moments = numpy.random.default_rng(0).permutation(interrupted(step_in_mode, None)[1]) + 1
    for moment in moments[: 60 if mode == "traced" else 600]:
        error, _ = interrupted(step_in_mode, moment)
        assert scopes() == outside, moment
        assert_allclose(step(), wanted, rtol=1e-4, atol=1e-5)
        del error
        assert gc.isenabled(), moment
