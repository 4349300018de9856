"""Runs the operator table."""

import inspect

import pytest

from glueball import np, npx
from glueball.nd.core.operator import OPERATORS, Elementwise, Operator
from glueball.pyx import kernels
from operator_table import ENTRIES, REFUSALS, TESTED_ELSEWHERE, checks
from operator_table.control_flow import CONTROL_OPERATORS
from operator_table.entry import FLOATS

# Public functions that give no array.
SETTINGS = {"cpu", "cpu_pinned", "current_device", "gpu", "seed", "set_file_limits", "set_printoptions", "waitall"}
SETTINGS |= {"is_np_array", "is_np_shape", "reset_np", "set_np", "use_np", "gpu_memory_info", "num_gpus", "set_tf32"}


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_operator(entry):
    for index, dtype in enumerate(entry.dtypes):
        # Layouts are handled alike for all dtypes, so only float32 meets each of them.
        layouts = checks.LAYOUTS if dtype == "float32" else [checks.LAYOUTS[index % len(checks.LAYOUTS)]]
        checks.check_values(entry, dtype, layouts)
        # A random entry draws other numbers in another dtype, unless it only draws a mask.
        if dtype in FLOATS and (entry.reference or dtype == "float64" or entry.function is npx.dropout):
            checks.check_gradients(entry, dtype, layouts)
        if index < 4:
            checks.check_hybridized(entry, dtype, checks.LAYOUTS[index - 1])
    checks.check_retraced(entry, "float32" if "float32" in entry.dtypes else entry.dtypes[0])
    if "float64" in entry.dtypes:
        checks.check_finite_differences(entry)


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
@pytest.mark.parametrize(
    "instruction_set", sorted(set(kernels.instruction_sets()) - {kernels.instruction_set()}), indirect=True
)
def test_operator_on_another_instruction_set(entry, instruction_set):
    """Only the loops differ, so each dtype meets one layout."""
    for index, dtype in enumerate(entry.dtypes):
        checks.check_values(entry, dtype, [checks.LAYOUTS[index % len(checks.LAYOUTS)]])
    if "float32" in entry.dtypes and entry.reference:
        checks.check_gradients(entry, "float32", ["contiguous"])
    checks.check_hybridized(entry, "float32" if "float32" in entry.dtypes else entry.dtypes[0], "contiguous")


@pytest.mark.parametrize("entry", [x for x in ENTRIES if "float16" in x.dtypes][::12], ids=str)
def test_operator_in_bfloat16(entry):
    """A sample, since it takes the ways of float16. `make test-bfloat16` runs them all."""
    checks.check_bfloat16(entry)


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_other_sizes(entry):
    checks.check_other_sizes(entry, "float32" if "float32" in entry.dtypes else entry.dtypes[0])


@pytest.mark.parametrize("entry", list(filter(checks.has_second_derivatives, ENTRIES)), ids=str)
def test_second_derivatives(entry):
    checks.check_second_derivatives(entry)


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: refusal.message)
def test_mistake_is_refused(refusal):
    with pytest.raises(refusal.error, match=refusal.message):
        refusal.mistake()


def test_every_operator_runs_in_some_entry(monkeypatch):
    seen = set()

    def observed(method):
        def spy(op, *arguments):
            seen.add(op.name)
            if op.name == "store" and isinstance(arguments[-1], tuple):  # an update, done in place
                seen.add(arguments[-1][0].name)
            return method(op, *arguments)

        return spy

    # Dispatch prepares every call; operators that only graphs hold are seen when they are lowered.
    for name in ("prepare", "lower"):
        monkeypatch.setattr(Operator, name, observed(getattr(Operator, name)))
    for kind in {type(op) for op in OPERATORS.values() if isinstance(op, Elementwise)}:
        monkeypatch.setattr(kind, "emit", observed(kind.emit))  # or fused
    for entry in ENTRIES:
        if entry.dtypes[0] in FLOATS:
            checks.differentiate(entry, checks.inputs_for(entry, entry.dtypes[0]))
        checks.check_hybridized(entry, entry.dtypes[-1], "contiguous")
    only_on_a_gpu = {"softmax_gradient", "log_softmax_gradient", "clean_tokens", "spoil_tokens"}
    assert set(OPERATORS) - seen - CONTROL_OPERATORS == only_on_a_gpu


@pytest.mark.parametrize("module", [np, np.fft, np.linalg, np.random, npx], ids=lambda module: module.__name__)
def test_every_public_function_has_an_entry(module):
    functions = {name: getattr(module, name) for name in module.__all__ if name not in SETTINGS}
    tested = {entry.function for entry in ENTRIES} | set(TESTED_ELSEWHERE)
    assert [name for name, f in functions.items() if callable(f) and not inspect.isclass(f) and f not in tested] == []
