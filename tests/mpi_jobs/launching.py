"""Starts jobs, and compares their results with one process's."""

import os
import subprocess
import sys
from pathlib import Path

import numpy

from mpi_jobs.scenarios import SCENARIOS

MPIEXEC = Path(sys.executable).with_name("mpiexec")
FOLDER = Path(__file__).parent


def launch(ranks, *arguments, before=(), options=(), **variables):
    paths = os.pathsep.join([str(FOLDER.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    return subprocess.run(
        [*before, MPIEXEC, *options, "-n", str(ranks), sys.executable, "-W", "error", *arguments],
        capture_output=True,
        text=True,
        timeout=150,
        env={**environment, "PYTHONPATH": paths, "MPIEXEC_TIMEOUT": "120", **variables},
    )


def succeeded(job):
    assert job.returncode == 0, job.stderr
    return job.stdout


def assert_like_one_process(folder, name, ranks):
    wanted = SCENARIOS[name]()
    results = []
    for rank in range(ranks):
        with numpy.load(folder / f"{name}-{rank}.npz") as saved:
            results.append(dict(saved))
    assert results[0].keys() == wanted.keys()
    for key, value in wanted.items():
        numpy.testing.assert_allclose(results[0][key], value, 0, 2e-5 * numpy.abs(value).max(), False, f"{name} {key}")
        for result in results[1:]:
            numpy.testing.assert_array_equal(result[key], results[0][key], f"{name} {key}")
