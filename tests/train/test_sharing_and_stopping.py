"""A model that threads share, and a run that Ctrl-C stops."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, np
from glueball.gluon import nn


def test_eight_threads_get_the_serial_results(set_threads):
    set_threads(3)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, activation="relu"), nn.BatchNorm(), nn.Conv2D(32, 3), nn.GlobalAvgPool2D(), nn.Dense(5))
    net.initialize()
    net.hybridize(strict=True)
    inputs, barrier = [np.random.normal(size=(1 + thread % 3, 3, 20, 20)) for thread in range(8)], threading.Barrier(8)

    def results(x):
        x.attach_grad()
        with autograd.record(train_mode=False):
            y = net(x)
        return [net(x).asnumpy(), y.asnumpy(), autograd.grad(y, [x])[0].asnumpy()]

    def repeated(x):
        barrier.wait()
        return [results(x) for _ in range(15)]

    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(repeated, inputs))
    for x, rounds in zip(inputs, shared, strict=True):
        for wanted, *got in zip(results(x), *rounds, strict=True):
            assert_array_equal(got, [wanted] * 15)


TRAINING = """
import signal, sys
from glueball import autograd, gluon, np
from glueball.gluon import nn
signal.signal(signal.SIGINT, signal.default_int_handler)
net = nn.HybridSequential()
net.add(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Dense(3))
net.initialize()
net.hybridize(sys.argv[1] == "hybridized")
trainer, x = gluon.Trainer(net.collect_params(), "adam"), np.random.normal(size=(16, 3, 16, 16))
def step():
    with autograd.record():
        loss = (net(x) ** 2).sum()
    loss.backward()
    trainer.step(16)
step()
for _ in range(20):
    try:
        print("training", flush=True)
        while True:
            step()
    except KeyboardInterrupt:
        assert not autograd.is_recording() and not autograd.is_training()
        step()
net.save_parameters(sys.argv[2])
"""


@pytest.mark.parametrize("mode", ["hybridized", "imperative"])
def test_ctrl_c_stops_training_and_leaves_the_model_usable(mode, tmp_path):
    command = [sys.executable, "-c", TRAINING, mode, tmp_path / "net.npz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        watchdog = threading.Timer(120, run.kill)
        watchdog.start()
        for delay in numpy.random.default_rng(0).uniform(0.002, 0.02, 20):
            if run.stdout.readline():
                time.sleep(delay)
                run.send_signal(signal.SIGINT)
        errors = run.stderr.read()
        watchdog.cancel()
    assert (run.returncode, errors) == (0, "")
    with numpy.load(tmp_path / "net.npz") as saved:
        assert all(numpy.isfinite(values).all() for values in saved.values())
