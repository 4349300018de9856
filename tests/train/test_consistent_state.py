"""Saves see the state before or after a step, and loads are whole, whatever threads and signals do."""

import contextlib
import io
import signal
import threading

import numpy
import pytest

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball.gluon.utils import load_checkpoint, save_checkpoint
from glueball.nd.core.interrupts import uninterrupted
from moments import at_moment

BATCH = 8


class Run:
    def __init__(self, seed=0, grad_req="write", hybridized=False, width=6):
        mx.random.seed(seed)
        self.net = nn.HybridSequential()
        self.net.add(nn.Dense(width, in_units=3), nn.BatchNorm(in_channels=width), nn.Dense(1, in_units=width))
        self.net.initialize()
        self.net.setattr("grad_req", grad_req)
        self.net.hybridize(hybridized)
        self.trainer = gluon.Trainer(self.net.collect_params(), "adam")
        self.x = np.array(numpy.random.default_rng(0).normal(size=(BATCH, 3)))

    def backward(self):
        with autograd.record():
            loss = (self.net(self.x) - 1) ** 2
        loss.backward()

    def step(self):
        self.backward()
        self.trainer.step(BATCH)

    def weights(self):
        return [p.data().tobytes() for p in self.net.collect_params(".*(weight|bias|gamma|beta)").values()]

    def saved(self):
        save_checkpoint(file := io.BytesIO(), self.net, self.trainer)
        return file.getvalue()

    def load(self, saved):
        load_checkpoint(io.BytesIO(saved), self.net, self.trainer)
        return self


def assert_all_resume_the_unbroken_run(checkpoints, **options):
    unbroken, history = Run(**options), []
    for saved in checkpoints:
        run = Run(1, **options).load(saved)
        done = run.trainer.optimizer.num_update
        while len(history) <= done:
            unbroken.step()
            history.append(unbroken.weights())
        run.step()
        assert run.weights() == history[done]


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def moments(function, count):
    return numpy.random.default_rng(0).permutation(at_moment(None, None, function))[:count] + 1


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_signal_handler_saves_the_state_before_or_after_a_step(hybridized):
    run, checkpoints = Run(hybridized=hybridized), []
    run.step()
    run.step()  # from the third on, steps pass the same moments
    with handling(signal.SIGTERM, lambda *_: checkpoints.append(run.saved())):
        for moment in moments(run.step, 40):
            at_moment(moment, lambda: signal.raise_signal(signal.SIGTERM), run.step)
    assert len(checkpoints) >= 35
    assert_all_resume_the_unbroken_run(checkpoints, hybridized=hybridized)


def test_a_signal_handler_loses_no_batch():
    def train(saved=None):
        mx.random.seed(0)
        net = nn.HybridSequential()
        net.add(nn.Dropout(0.5), nn.Dense(1, in_units=2))
        net.initialize()
        loader = gluon.data.DataLoader(np.arange(24).reshape(12, 2), 4, shuffle=True)
        run[:] = net, gluon.Trainer(net.collect_params(), "adam"), loader
        if saved:
            load_checkpoint(io.BytesIO(saved), *run)
        for x in loader:
            with autograd.record():
                loss = net(x) ** 2
            loss.backward()
            run[1].step(4)
        return net[1].weight.data().tobytes()

    def save(*_):
        if run and run[1].optimizer.num_update < 3:
            save_checkpoint(file := io.BytesIO(), *run)
            checkpoints.append(file.getvalue())

    run, checkpoints = [], []
    unbroken = train()
    with handling(signal.SIGTERM, save):
        for moment in moments(train, 60):
            run.clear()
            at_moment(moment, lambda: signal.raise_signal(signal.SIGTERM), train)
    assert len(checkpoints) > 20
    assert {train(saved) for saved in checkpoints} == {unbroken}


def test_another_thread_saves_whole_snapshots():
    run, checkpoints = Run(width=3000), []
    saver = threading.Thread(target=lambda: checkpoints.extend(run.saved() for _ in range(20)))
    run.step()
    saver.start()
    while saver.is_alive():
        run.step()
    assert len(checkpoints) == 20
    assert_all_resume_the_unbroken_run(checkpoints, width=3000)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one in a finalizer
@pytest.mark.parametrize("event", [interrupt, lambda: signal.raise_signal(signal.SIGINT)])
@pytest.mark.parametrize("whole_run", [False, True])
def test_an_interrupted_load_leaves_the_old_state_or_the_new(event, whole_run):
    run, other = Run(), Run(1)
    run.step()
    for _ in range(2):
        other.step()
    old, new, outcomes = run.saved(), other.saved(), set()
    arrays = {path: p.data() for path, p in other.net.collect_params().items()}

    def load():
        return run.load(new) if whole_run else run.net.load_dict(arrays)

    def state():
        return repr((run.weights(), run.trainer.optimizer.num_update))

    before, count = state(), at_moment(None, None, load)
    after = state()
    with handling(signal.SIGINT, signal.default_int_handler):
        for moment in numpy.linspace(count // 2, count, 50, dtype=int):
            run.load(old)
            with contextlib.suppress(KeyboardInterrupt):
                at_moment(moment, event, load)
            outcomes.add(state())
    assert after in outcomes
    assert outcomes <= {before, after}


def test_held_signals_run_afterwards_in_order_and_handlers_are_put_back():
    seen = []

    def handler(number, frame):
        seen.append(number)

    with handling(signal.SIGUSR1, handler), handling(signal.SIGINT, signal.default_int_handler):
        with pytest.raises(KeyboardInterrupt), uninterrupted():  # noqa: PT012
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGUSR1)
            seen.append("end")
        assert (signal.getsignal(signal.SIGUSR1), signal.getsignal(signal.SIGINT)) == (
            handler,
            signal.default_int_handler,
        )
    assert seen == ["end", signal.SIGUSR1]


def test_a_checkpoint_keeps_the_gradients_that_are_being_added_up():
    run = Run(grad_req="add")
    run.backward()
    resumed = Run(1, "add").load(saved := run.saved())
    for each in (run, resumed):
        each.step()
    assert resumed.weights() == run.weights()
    with pytest.raises(ValueError, match="set its grad_req to 'add'"):
        Run().load(saved)
    resumed.load(run.saved())  # after the step, the program is about to set them to zero
    assert not resumed.net[0].weight.grad().any()


def test_a_checkpoint_keeps_a_row_sparse_gradient():
    def make():
        table = nn.Embedding(5, 1, sparse_grad=True)
        table.initialize("zeros")
        table.setattr("grad_req", "add")
        return table, gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 1})

    first, second = make(), make()
    with autograd.record():
        y = first[0](np.array([3, 3, 1]))
    y.backward()
    save_checkpoint(file := io.BytesIO(), *first)
    load_checkpoint(io.BytesIO(file.getvalue()), *second)
    second[1].step(1)
    assert second[0].weight.data().ravel().tolist() == [0, -1, 0, -2, 0]


def test_saving_works_while_recording():
    run = Run()
    with autograd.record():
        run.net.save_parameters(file := io.BytesIO())
    assert npx.load(io.BytesIO(file.getvalue()))["0.weight"].tobytes() == run.weights()[0]
