"""Times `import glueball.gluon`, which includes NumPy's import, against that of NumPy alone."""

import subprocess
import sys

LIMIT = 2


def seconds(module: str) -> float:
    program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


if __name__ == "__main__":
    ours, numpys = map(min, zip(*((seconds("glueball.gluon"), seconds("numpy")) for _ in range(15)), strict=True))
    print(f"glueball.gluon {ours * 1e3:.0f} ms, numpy {numpys * 1e3:.0f} ms: {ours / numpys:.2f} (limit {LIMIT})")
    sys.exit(ours / numpys >= LIMIT)
