"""What the tests of `compat` share."""

import importlib.util
import sys
from pathlib import Path

import numpy

from glueball import np

SAMPLES = Path(__file__).parent / "compat" / "samples"


def sample_module(name):
    spec = importlib.util.spec_from_file_location(f"mxnet_samples_{name}", SAMPLES / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def recorded(name):
    """By case, and then by part."""
    tables = {}
    with numpy.load(SAMPLES / f"recorded-{name}.npz") as arrays:
        for key, values in arrays.items():
            case, _, part = key.partition("/")
            tables.setdefault(case, {})[part] = values
    return tables


def assert_as_recorded(found, wanted, note=""):
    found = found.asnumpy() if hasattr(found, "asnumpy") else numpy.asarray(found)
    if wanted.dtype.kind != "f":
        return numpy.testing.assert_array_equal(found, wanted, note, strict=True)
    scale = abs(wanted).max(initial=0.01, where=numpy.isfinite(wanted))
    numpy.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * scale, err_msg=note, strict=True)


def assert_predicts(block, stem, convert=np.array):
    with numpy.load(SAMPLES / f"{stem}-expected.npz") as expected:
        for suffix in ("", "_other"):
            assert_as_recorded(block(convert(expected[f"x{suffix}"])), expected[f"y{suffix}"])
