"""A DataLoader's worker processes and threads."""

import itertools
import multiprocessing
import os
import random
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, np
from glueball.gluon.data import ArrayDataset, DataLoader, SimpleDataset, batchify
from glueball.train import stopwatch
from glueball.train.data import channel

both_kinds = pytest.mark.parametrize("thread_pool", [False, True], ids=["processes", "threads"])


@pytest.fixture(autouse=True)
def _nothing_is_left():
    def resources():
        return multiprocessing.active_children(), set(threading.enumerate()), len(os.listdir("/dev/fd"))

    before = resources()
    yield
    assert resources() == before


def loader(function, count=8, batch_size=2, num_workers=2, **options):
    return DataLoader(SimpleDataset(range(count)).transform(function), batch_size, num_workers=num_workers, **options)


@both_kinds
@pytest.mark.parametrize("prefetch", [None, 0, 1])
def test_batches_and_later_draws_are_as_without_workers(thread_pool, prefetch):
    data = ArrayDataset(np.arange(33).reshape(11, 3), numpy.arange(11, dtype="int16"))

    def two_passes(**options):
        mx.random.seed(1)
        batches = DataLoader(data, 4, shuffle=True, last_batch="rollover", **options)
        return [x.asnumpy() for _ in range(2) for batch in batches for x in (*batch, np.random.rand(1))]

    for result, expected in zip(
        two_passes(num_workers=3, thread_pool=thread_pool, prefetch=prefetch), two_passes(), strict=True
    ):
        assert_array_equal(result, expected, strict=True)


@both_kinds
def test_order_survives_a_slow_batch(thread_pool):
    batches = loader(lambda i: time.sleep(0.05 * (i == 0)) or i, thread_pool=thread_pool)
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5], [6, 7]]


@both_kinds
def test_draws_are_independent_and_follow_the_seed_alone(thread_pool):
    def draw(_):
        own = np.random.uniform().item()
        return (own,) if thread_pool else (own, numpy.random.rand(), random.random())

    def two_passes(seed, workers):
        mx.random.seed(seed)
        batches = loader(draw, num_workers=workers, thread_pool=thread_pool)
        return [value for _ in range(2) for batch in batches for field in batch for value in field.tolist()]

    values = two_passes(1, 2)
    assert len(set(values)) == len(values) == (16 if thread_pool else 48)
    assert two_passes(1, 3) == values
    assert not set(two_passes(2, 2)) & set(values)


MODULE_S_OWN = numpy.random.default_rng(0)  # which conftest.py hides from the collector, with gc.freeze


def test_generators_that_the_program_holds_give_distinct_draws():
    def two_passes(seed, workers):
        new, twin = numpy.random.default_rng(1), numpy.random.default_rng(1)
        legacy, python = numpy.random.RandomState(2), random.Random(3)
        legacy.normal(), python.gauss()  # each now keeps a spare number

        def draw(_):
            first = new.random()
            assert first == twin.random()
            return first, legacy.normal(), python.gauss(), MODULE_S_OWN.random()

        mx.random.seed(seed)
        batches = loader(draw, 12, 3, workers)
        return [value for _ in range(2) for batch in batches for field in batch for value in field.tolist()]

    values = two_passes(1, 2)
    assert len(set(values)) == len(values) == 96
    assert two_passes(1, 1) == values
    assert not set(two_passes(2, 2)) & set(values)


@both_kinds
def test_time_spent_suspended_is_no_timeout(monkeypatch, thread_pool):
    """To the loop, a suspension is a clock that has jumped."""
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(monotonic=itertools.count(0, 3600).__next__))
    (batch,) = loader(lambda i: time.sleep(0.15) or i, 2, thread_pool=thread_pool, timeout=100)
    assert batch.tolist() == [0, 1]


def test_a_message_may_pause_but_not_for_longer_than_the_timeout():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.001)
        message = b"".join(channel.encode(numpy.arange(9)))
        theirs.sendall(message[:-5])
        (rest := threading.Timer(0.05, theirs.sendall, [message[-5:] + message[:-5]])).start()
        assert channel.decode(*channel.receive(ours, 60)).tolist() == list(range(9))
        rest.join()
        with pytest.raises(TimeoutError):
            channel.receive(ours, 0.02)


@both_kinds
def test_prefetching_runs_ahead_but_only_so_far(thread_pool):
    loaded = multiprocessing.get_context("fork").Semaphore(0)
    batches = iter(loader(lambda i: loaded.release() or i, 100, 1, prefetch=3, thread_pool=thread_pool))
    next(batches)
    assert all(loaded.acquire(timeout=20) for _ in range(4))
    assert not loaded.acquire(timeout=0.05)


def test_large_batches_text_and_kernels_after_a_fork(set_threads):
    set_threads(2)
    big = np.ones((600, 600))
    assert (big @ big)[0, 0] == 600
    fields = batchify.Group(batchify.Stack(), batchify.AsList())
    with autograd.record():
        batches = list(loader(lambda i: (big * i, f"é{autograd.is_recording()}"), 4, batchify_fn=fields))
    assert [(x.mean((1, 2)).tolist(), text) for x, text in batches] == [([i, i + 1], ["éFalse"] * 2) for i in (0, 2)]
    batches[0][0][:] = 1


class Particular(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@both_kinds
@pytest.mark.parametrize("error", [KeyError("lost"), Particular("lost", 2)], ids=["plain", "unpicklable"])
def test_an_error_comes_with_its_samples(thread_pool, error):
    def fail(i):
        if i == 5:
            raise error
        return i

    with pytest.raises((KeyError, Particular, RuntimeError), match=r"(?s)lost.*batch 2 \(samples 4, 5\)"):
        list(loader(fail, thread_pool=thread_pool))


def test_a_batch_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="cannot pickle"):
        list(loader(lambda i: threading.Lock(), batchify_fn=list))


@pytest.mark.parametrize(
    ("die", "how"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9.*batch 1.*out of memory"),
        (lambda: os._exit(3), "exited with code 3"),
        (lambda: sys.exit(0), "exited with code 0"),
    ],
)
def test_a_death_is_reported_without_waiting_for_earlier_batches(die, how):
    with pytest.raises(RuntimeError, match=how):
        list(loader(lambda i: time.sleep(600) if i == 0 else die(), timeout=30))


def test_a_stuck_worker_times_out():
    with pytest.raises(TimeoutError, match=r"batch 0 \(samples 0, 1\).*raise timeout"):
        list(loader(lambda i: time.sleep(600), timeout=0.1))


@both_kinds
def test_leaving_early_and_nesting(thread_pool):
    batches = loader(int, 1000, thread_pool=thread_pool, pin_memory=True)
    for outer in batches:
        inner = next(iter(batches))
        assert (inner.tolist(), inner.device) == ([0, 1], mx.cpu_pinned(0))
        if outer[0] == 2:
            break
    assert list(loader(int, 0, thread_pool=thread_pool)) == []


PROGRAM = """
import multiprocessing, signal, sys, time
from glueball.gluon.data import DataLoader
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method(sys.argv[1])
    for batch in DataLoader(range(100), 2, num_workers=2):
        print(batch, flush=True)
        time.sleep(600)
"""


@pytest.mark.parametrize(("method", "ending"), [("fork", "kill"), ("fork", "ctrl-c"), ("spawn", "kill")])
def test_workers_end_with_their_parent(tmp_path, method, ending):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py", method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as parent:
        try:
            assert parent.stdout.readline() == b"[0 1]\n"
            os.kill(parent.pid, signal.SIGKILL) if ending == "kill" else os.killpg(parent.pid, signal.SIGINT)
            output = b""
            while select.select([parent.stdout], [], [], 30)[0]:  # the pipe ends when the last worker does
                if not (more := parent.stdout.read1()):
                    break
                output += more
            else:
                os.killpg(parent.pid, signal.SIGKILL)
                pytest.fail("a worker has outlived its parent")
        finally:
            parent.kill()
    assert output.count(b"KeyboardInterrupt") == (ending == "ctrl-c")


UNGUARDED = """
import multiprocessing, sys
multiprocessing.context._default_context._default_context = multiprocessing.get_context("forkserver")  # as from 3.14
from glueball import gluon, np
from glueball.gluon.contrib.estimator import Estimator
print("started")
data = gluon.data.ArrayDataset(np.ones((4, 2)), np.ones(4)).transform_first(lambda x: x + 1)
net, loader = gluon.nn.Dense(1), gluon.data.DataLoader(data, 2, num_workers=2)
model = Estimator(net, gluon.loss.L2Loss(), trainer=gluon.Trainer(net.collect_params(), "sgd"))
model.logger.setLevel("ERROR")
print(model.fit(loader, loader, epochs=2).epochs, multiprocessing.get_start_method())
multiprocessing.set_start_method("spawn", force=True)
try:
    list(loader)
except Exception as error:
    print("pickle" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_fit_runs_a_script_with_lambdas_and_no_guard_whatever_python_s_default(tmp_path):
    (tmp_path / "program.py").write_text(UNGUARDED)
    job = subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, text=True, timeout=120)
    assert job.stdout == "started\n[0, 1] forkserver\nTrue\n", job.stderr


SPAWNING = """
import multiprocessing, numpy
from glueball.gluon.data import DataLoader, SimpleDataset
class Noise:
    generator = numpy.random.default_rng(0)
    def __call__(self, _):
        return self.generator.random()
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    print(len({x.item() for x in DataLoader(SimpleDataset(range(8)).transform(Noise()), 1, num_workers=2)}))
"""


def test_spawned_workers_give_distinct_draws_too(tmp_path):
    (tmp_path / "program.py").write_text(SPAWNING)
    assert subprocess.check_output([sys.executable, tmp_path / "program.py"], timeout=120) == b"8\n"


@pytest.mark.parametrize("thread_pool", [False, True])
def test_workers_refuse_to_lose_a_gradient(thread_pool):
    x = np.arange(2)
    x.attach_grad()

    def batches(samples):
        return [batch.tolist() for batch in DataLoader(samples, 2, num_workers=1, thread_pool=thread_pool)]

    assert batches(ArrayDataset(x)) == [[0, 1]]
    with autograd.record():
        assert batches(ArrayDataset(x.detach())) == [[0, 1]]
        with pytest.raises(TypeError, match="would lose the gradient"):
            batches(ArrayDataset(x))
