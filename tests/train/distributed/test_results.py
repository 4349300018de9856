import numpy
import pytest

from glueball import gluon, mpi
from glueball.gluon.contrib import estimator
from glueball.pyx import kernels
from glueball.train.data import sampler
from mpi_jobs.launching import FOLDER, assert_like_one_process, launch, succeeded
from mpi_jobs.scenarios import IMAGES, LABELS, LOSS, SCENARIOS, started, values


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_job_gives_the_results_of_one_process_on_the_whole_batch(ranks, tmp_path):
    output = succeeded(launch(ranks, FOLDER / "scenarios.py", tmp_path))
    for name in SCENARIOS:
        assert_like_one_process(tmp_path, name, ranks)
    assert output.count("[Epoch 1]") == 1


ON_GPUS = """
import sys, numpy, glueball as mx
from mpi_jobs import scenarios
from emulated_gpu import nccl, stand_in
from glueball.backends.cuda import runtime
stand_in.install()
runtime.nccl = lambda: nccl
rank = mx.mpi.rank()
for name, number in ("branches", rank), ("loaded_on_the_first", 0):
    del nccl.sums[:]
    with mx.gpu(number):
        numpy.savez(f"{sys.argv[1]}/{name}-{rank}.npz", **scenarios.SCENARIOS[name]())
    assert bool(nccl.sums) == (name == "branches")
"""


@pytest.mark.emulated
def test_gpus_of_their_own_use_nccl_and_a_shared_one_main_memory(tmp_path, gpu):
    succeeded(launch(2, "-c", ON_GPUS, tmp_path))
    assert_like_one_process(tmp_path, "branches", 2)
    assert_like_one_process(tmp_path, "loaded_on_the_first", 2)


@pytest.mark.parametrize(
    ("ranks", "kind"),
    [
        (3, "cpu"),
        pytest.param(2, "emulated", marks=[pytest.mark.gpu, pytest.mark.emulated]),
        pytest.param(2, "gpu", marks=[pytest.mark.gpu, pytest.mark.hardware]),
    ],
)
def test_gradients_are_summed_during_backward_unless_they_change_after_it(ranks, kind):
    assert succeeded(launch(ranks, FOLDER / "overlapping.py", kind)).count("checked") == ranks


OLD_SCRIPT = """
import numpy, glueball.compat
from glueball import mpi
glueball.compat.install()
import mxnet as mx
x = numpy.arange(8, dtype="float32").reshape(4, 2) ** 2
for hybridized in (False, True):
    norm = mx.gluon.contrib.nn.SyncBatchNorm(num_devices=2, prefix="norm_")
    norm.initialize()
    norm.hybridize(hybridized)
    trainer = mx.gluon.Trainer(norm.collect_params(), "sgd", {"learning_rate": 1}, kvstore="dist_sync")
    with mx.autograd.record():
        y = norm(mx.nd.array(x[mpi.rank() :: 2]))
    y.backward()
    trainer.step(4)
    numpy.testing.assert_allclose(y.asnumpy(), ((x - x.mean(0)) / x.std(0))[mpi.rank() :: 2], atol=1e-5)
    numpy.testing.assert_allclose(norm.collect_params()["norm_beta"].data().asnumpy(), -1)
"""


def test_an_old_script_normalises_and_sums_over_all_ranks():
    succeeded(launch(2, "-c", OLD_SCRIPT))


def test_the_ranks_of_a_host_divide_its_threads():
    program = """
from glueball import mpi
from glueball.pyx import kernels
kernels.set_thread_count(6)
print(f"{mpi.local_rank()}:{kernels.thread_count()} ", end="")
"""
    assert sorted(succeeded(launch(2, "-c", program)).split()) == ["0:3", "1:3"]
    assert sorted(succeeded(launch(2, "-c", program, OMP_NUM_THREADS="6")).split()) == ["0:6", "1:6"]


def test_one_process_needs_no_mpi():
    threads = kernels.thread_count()
    assert (mpi.rank(), mpi.size(), mpi.allreduce(3), mpi.broadcast("a")) == (0, 1, 3, "a")
    assert kernels.thread_count() == threads
    with pytest.raises(ValueError, match="root is 1, but the ranks are 0 to 0"):
        mpi.broadcast(0, root=1)
    with pytest.raises(ValueError, match="must be positive"):
        mpi.set_timeout(0)


@pytest.mark.parametrize(("length", "size"), [(10, 4), (12, 4), (1, 3), (0, 2)])
@pytest.mark.parametrize("remainder", ["pad", "discard", "keep"])
def test_shards_cover_the_data_evenly(length, size, remainder, monkeypatch):
    samplers = []
    for rank in range(size):
        monkeypatch.setattr(sampler, "if_several", lambda rank=rank: type("World", (), {"rank": rank, "size": size}))
        samplers.append(gluon.data.ShardedSampler(length, remainder=remainder))
    passes = [[list(each) for each in samplers] for _ in range(2)]
    for shares in passes:
        assert list(map(len, shares)) == list(map(len, samplers))
        assert numpy.ptp(list(map(len, shares))) == (remainder == "keep" and length % size > 0)
        seen = [index for share in shares for index in share]
        assert set(seen) <= set(range(length))
        assert len(set(seen)) == length - (length % size if remainder == "discard" else 0)
        assert len(seen) == (-(-length // size) * size if remainder == "pad" else len(set(seen)))
    assert (passes[0] != passes[1]) == (length > 1)


@pytest.mark.parametrize("last_batch", ["keep", "rollover"])
def test_a_resumed_fit_goes_on_with_the_order_of_a_loader_s_subclass(last_batch, tmp_path):
    class Halving(gluon.data.DataLoader):
        def __iter__(self):
            return ((x / 2, y) for x, y in super().__iter__())

    def fitted(folder, epochs):
        net, trainer = started(gluon.nn.Dense(3))
        dataset, order = gluon.data.ArrayDataset(IMAGES, LABELS), gluon.data.ShardedSampler(48)
        batches = Halving(dataset, 20, sampler=order, last_batch=last_batch)
        saver = estimator.CheckpointHandler(tmp_path / folder, resume_from_checkpoint=True)
        estimator.Estimator(net, LOSS, trainer=trainer).fit(batches, epochs=epochs, event_handlers=saver)
        return values(net)

    fitted("broken", 1)
    numpy.testing.assert_equal(fitted("broken", 2), fitted("whole", 2))


def test_the_manual_s_example_runs_as_a_job(tmp_path, monkeypatch):
    page = (FOLDER.parents[1] / "docs/machines.md").read_text()
    monkeypatch.chdir(tmp_path)
    assert succeeded(launch(2, "-c", page.partition("```python")[2].partition("```")[0])).split() == ["True"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_by_default_training_is_padded_and_evaluation_is_not(shuffle, monkeypatch):
    monkeypatch.setattr(sampler, "if_several", lambda: type("World", (), {"rank": 1, "size": 2}))
    order = gluon.data.ShardedSampler(5, shuffle)
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(IMAGES, LABELS), 1, sampler=order)
    net = gluon.nn.Dense(3)
    model = estimator.Estimator(net, LOSS, trainer=gluon.Trainer(net.collect_params(), "sgd"))
    model.fit(loader, loader, 1)
    assert (model.train_metrics[0].num_inst, model.val_metrics[0].num_inst) == (3, 2)
    assert len(order) == len(list(order)) == 2 + shuffle
