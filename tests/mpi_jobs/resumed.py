"""`python resumed.py FOLDER LOOP STEP` trains with checkpoints, and rank 1 is killed in that step."""

import os
import signal
import sys

import numpy

from glueball import gluon, mpi
from glueball.gluon import nn
from glueball.gluon.contrib import estimator
from mpi_jobs.scenarios import IMAGES, LABELS, LOSS, backward, loader, started, values

folder, loop, fatal_step = sys.argv[1], sys.argv[2], int(sys.argv[3])
os.makedirs(f"{folder}/{mpi.rank()}", exist_ok=True)
os.chdir(f"{folder}/{mpi.rank()}")  # hosts need not share their files
net, trainer = started(nn.Dense(8, "relu"), nn.Dropout(0.3), nn.Dense(3), optimizer="adam")
batches, steps, results = loader(IMAGES, LABELS), [], {}


def count_step(*_):
    steps.append(None)
    if len(steps) == fatal_step and mpi.rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)


net.register_forward_pre_hook(count_step)
if loop == "fit":
    saver = estimator.CheckpointHandler(
        "saved", batch_period=1, monitor="training loss", save_best=True, resume_from_checkpoint=True
    )
    results = estimator.Estimator(net, LOSS, trainer=trainer).fit(batches, epochs=3, event_handlers=saver)
else:
    try:
        first = gluon.utils.load_checkpoint("run.npz", net, trainer, batches)
    except FileNotFoundError:
        first = 0
    for epoch in range(first, 3):
        for x, y in batches:
            backward(net, x, y)
            trainer.step(16)
            gluon.utils.save_checkpoint("run.npz", net, trainer, batches, extra=epoch)
if mpi.rank() == 0:
    numpy.savez("result.npz", **values(net), **results, steps=len(steps))
