import os
import re
import subprocess
import sys

import numpy
import pytest

from mpi_jobs.launching import FOLDER, launch, succeeded

START = """
import os, sys, time
from glueball import mpi
rank = mpi.rank()
mpi.barrier()
"""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "rank 1 raised ZeroDivisionError"),
        ("sys.exit()", "rank 1 exited, but rank . waits for it in mpi.allreduce"),
        ("os._exit(0)", r"rank 1 \(process \d+ on .*\) was killed, crashed or called os._exit"),
        ("import ctypes; ctypes.CDLL(None).exit(0)", "rank 1 .* was killed"),
        ("time.sleep(1000)", "rank 1 did not reach mpi.allreduce within 3 s"),
    ],
    ids=["raises", "exits", "vanishes", "vanishes in C", "hangs"],
)
def test_a_failing_rank_ends_the_job_and_is_named(fault, message):
    limit = "mpi.set_timeout(3)" if "sleep" in fault else ""
    job = launch(3, "-c", f"{START}{limit}\nif rank == 1: {fault}\nmpi.allreduce(1)\nprint('went on')")
    assert job.returncode
    assert re.search(f"Glueball ends the job: {message}", job.stderr), job.stderr
    assert "went on" not in job.stdout


def test_a_rank_may_vanish_once_it_has_finalized_mpi():
    assert launch(2, "-c", f"{START}from mpi4py import MPI; MPI.Finalize(); os._exit(0)").returncode == 0


UNANSWERED = """
from mpi_jobs.overlapping import backward, started
from mpi4py import MPI
net, trainer = started(hybridized=False)
backward(net, 0)
trainer.step(8)
if rank == 0:
    backward(net, 1)
MPI.Finalize()
time.sleep(0.1)
"""


def test_a_program_may_finalize_mpi_while_a_bucket_waits_for_other_ranks():
    job = launch(2, "-c", START + UNANSWERED)
    assert (job.returncode, job.stderr) == (0, "")


def test_time_spent_suspended_is_no_timeout():
    """To the rank that waits, a suspension is a clock that has jumped."""
    jump = "threading.Timer(0.1, vars(time).update, [{'monotonic': lambda now=time.monotonic: now() + 3600}]).start()"
    succeeded(launch(2, "-c", f"{START}import threading\n{jump}\ntime.sleep(0.5 * rank)\nmpi.barrier()"))


MISTAKES = """
import pytest
from mpi_jobs.scenarios import *
rank, x, y = mpi.rank(), np.array(IMAGES[:4]), np.array(LABELS[:4])
with pytest.raises(RuntimeError, match=r"rank 0 is in mpi.barrier, but rank 1 in mpi.allreduce of float32\\[2\\]"):
    mpi.allreduce(np.ones(2)) if rank else mpi.barrier()
with pytest.raises(RuntimeError, match=r"'0.weight' as float32\\[3, 72\\], but .*\\[4, 72\\]; .*same model"):
    started(nn.Dense(3 + rank, in_units=72))
net, trainer = started(nn.Dense(3))
with pytest.raises(UserWarning, match="no backward has reached"):
    trainer.step(8)
backward(net, x, y)
with pytest.raises(RuntimeError, match="batch_size=7.0.*batch_size=8.0.*size of the whole batch"):
    trainer.step(7 + rank)
net, trainer = started(nn.Dense(3))
trainer.set_learning_rate(0.1 + rank)
with pytest.raises(RuntimeError, match="'0.weight' differs between rank 0 and rank 1"):
    trained(net, trainer, [(x, y)])
net, trainer = started(nn.Dense(3))
net.setattr("grad_req", "add")
backward(net, x, y)
trainer.allreduce_grads()
backward(net, x, y)
with pytest.raises(RuntimeError, match="call allreduce_grads only once"):
    trainer.step(8)
class Largest(metric.EvalMetric):
    def update(self, labels, preds):
        self.largest = preds
largest = Largest("largest")
largest.update(None, rank)
with pytest.raises(TypeError, match="Largest keeps 'largest', which differs between ranks"):
    mpi.reduced(largest)
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as workers:
    assert (workers.apply(mpi.rank), workers.apply(mpi.size)) == (rank, 2)
    with pytest.raises(RuntimeError, match="mpi.barrier cannot run in a process that a rank has started"):
        workers.apply(mpi.barrier)
"""


def test_mistakes_raise_on_every_rank():
    assert succeeded(launch(2, "-c", MISTAKES + "print('checked')")).count("checked") == 2


def test_a_launcher_of_another_mpi_is_noticed():
    program = "from glueball import mpi; mpi.rank()"
    variables = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}
    alone = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True, timeout=120)
    assert "the launcher started 2 processes, but MPI sees one" in alone.stderr


@pytest.mark.parametrize("loop", ["own", "fit"])
def test_a_killed_job_resumes_as_if_it_had_not_stopped(loop, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    succeeded(launch(2, FOLDER / "resumed.py", whole, loop, "0"))
    assert launch(2, FOLDER / "resumed.py", broken, loop, "5").returncode
    succeeded(launch(2, FOLDER / "resumed.py", broken, loop, "0"))
    with numpy.load(whole / "0/result.npz") as wanted, numpy.load(broken / "0/result.npz") as result:
        assert (wanted["steps"], result["steps"]) == (9, 5)
        for key in wanted.keys() - {"steps"}:
            numpy.testing.assert_array_equal(result[key], wanted[key])
    assert list((broken / "1").iterdir()) == []
