"""The operator table on a GPU. Each kernel has to be compiled, so an entry meets fewer dtypes and layouts than on the
CPU; which ones changes from entry to entry."""

import contextlib
import zlib

import pytest

from emulated_gpu import memory
from glueball import autograd, np, npx
from glueball.backends.cuda.faults import RECORD_BYTES
from glueball.nd.core.operator import OPERATORS, Operator
from helpers import falls_back
from operator_table import ENTRIES, REFUSALS, checks
from operator_table.control_flow import CONTROL_OPERATORS
from operator_table.entry import FLOATS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

LEAVES_THE_GPU = "_moved"
FLAG_BYTES = 8
# These read their counts or indices, to lay out their result.
READS_A_SETTING = {np.repeat, np.delete, np.insert}
_lowered, _done = set(), set()


@pytest.fixture
def watched(monkeypatch):
    """Notes the operators that get to a GPU. Those that only graphs hold are never prepared."""
    prepare, lower = Operator.prepare, Operator.lower

    def watched_prepare(op, *arguments):
        call = prepare(op, *arguments)
        if call.device.device_type == "gpu":
            _lowered.add(op.name)
            if op.name == "store" and isinstance(arguments[-1], tuple):  # an update, done in place
                _lowered.add(arguments[-1][0].name)
        return call

    def watched_lower(op, builder, *arguments):
        if not builder.backend.is_host:
            _lowered.add(op.name)
        return lower(op, builder, *arguments)

    monkeypatch.setattr(Operator, "prepare", watched_prepare)
    monkeypatch.setattr(Operator, "lower", watched_lower)


def _check_data_stays(entry, dtype):
    """Forward and backward. Only the emulator counts copies."""
    arrays = [np.asarray(x) for x in checks.inputs_for(entry, dtype)]
    for position in checks._variables(entry) if dtype in FLOATS else ():
        arrays[position].attach_grad()
    memory.counts.clear()
    with autograd.record():
        results = checks._run(entry, arrays)
        results = results if entry.derivative is None else [y + 0 * arrays[0] for y in results]
    if dtype in FLOATS:
        autograd.backward(results)
    settings = [x.nbytes for x in arrays[1:] if x.dtype.kind in "iub" and entry.function in READS_A_SETTING]
    assert memory.counts["largest_download"] in [*range(FLAG_BYTES + 1), RECORD_BYTES, *settings]


def _check(entry):
    turn = zlib.crc32(str(entry).encode())
    main = "float32" if "float32" in entry.dtypes else entry.dtypes[0]
    checks.check_values(entry, main, ["contiguous"])
    checks.check_values(entry, entry.dtypes[turn % len(entry.dtypes)], [checks.LAYOUTS[1 + turn // 64 % 3]])
    if main in FLOATS:
        is_alike = entry.reference or entry.function is npx.dropout
        checks.check_gradients_across_devices(entry, main if is_alike else "float64")
    leaves = entry.function.__name__ == LEAVES_THE_GPU
    with falls_back("computes on both") if leaves else contextlib.nullcontext():
        checks.check_hybridized(entry, main, "contiguous")
    if not leaves:
        _check_data_stays(entry, main)


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_operator(entry, watched):
    _done.add(id(entry))
    _check(entry)


def test_every_operator_reaches_the_gpu_in_some_entry(watched):
    """It makes up for the entries that this process has not run."""
    for entry in ENTRIES:
        if id(entry) not in _done and not _lowered >= set(OPERATORS) - CONTROL_OPERATORS:
            _check(entry)
    assert set(OPERATORS) - _lowered - CONTROL_OPERATORS == set()


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: refusal.message)
def test_mistake_is_refused(refusal):
    with pytest.raises(refusal.error, match=refusal.message):
        refusal.mistake()
