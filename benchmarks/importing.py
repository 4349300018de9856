"""Times imports, which include NumPy's, against that of NumPy alone."""

import os
import subprocess
import sys

LIMIT = 2
LIMITED = "import glueball.gluon"
IMPORTS = {
    "NumPy": "import numpy",
    LIMITED: LIMITED,
    "what training needs": "from glueball import autograd, init, np; from glueball.gluon import Trainer, loss, nn",
    "every public name": "from glueball import *; from glueball.gluon import *",
}


def seconds(statements: str) -> float:
    program = f"import time; start = time.perf_counter(); {statements}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, as NumPy does here
    rounds = [list(map(seconds, IMPORTS.values())) for _ in range(15)]
    best = dict(zip(IMPORTS, map(min, zip(*rounds, strict=True)), strict=True))
    for name, taken in best.items():
        print(f"{name}: {taken * 1e3:.0f} ms, {taken / best['NumPy']:.2f}{f' (limit {LIMIT})' * (name == LIMITED)}")
    sys.exit(best[LIMITED] / best["NumPy"] >= LIMIT)
