"""What the array modules export."""

import inspect
import pickle
from pathlib import Path

import pytest

from glueball import array_api, np, npx
from glueball.pyx.operation import operation

# The functions that a graph cannot call again as one step, by reason.
NOT_OPERATIONS = {
    "takes no array": "arange bartlett blackman diag_indices empty eye fftfreq hamming hanning identity indices kaiser "
    "ones rand randn random random_sample rfftfreq standard_normal tri tril_indices triu_indices zeros",
    "gives a Python value": "allclose array2string array_equal array_equiv array_repr array_str broadcast_shapes "
    "can_cast finfo iinfo iscomplexobj isdtype isrealobj isscalar issubdtype may_share_memory min_scalar_type ndim "
    "promote_types result_type shape shares_memory size",
    "is a setting or a device": "__array_namespace_info__ cpu cpu_pinned current_device errstate get_printoptions gpu "
    "gpu_memory_info num_gpus set_file_limits set_tf32 "
    "is_np_array is_np_shape printoptions reset_np seed set_np set_printoptions use_np waitall",
    "exchanges data with the outside": "from_dlpack from_numpy frombuffer fromiter genfromtxt load loadtxt save savez "
    "save_safetensors savetxt savez_compressed to_dlpack_for_read to_dlpack_for_write",
    "calls the user's function": "apply_along_axis apply_over_axes cond foreach fromfunction piecewise while_loop",
    "sizes decide the number or rank of its results": "corrcoef cov histogramdd squeeze unstack",
    "values decide its dtype": "eig eigvals poly real_if_close roots",
}
MODULES = [np, np.fft, np.linalg, np.random, npx, array_api, array_api.fft, array_api.linalg]


def test_np_has_the_names_that_mxnet_2_shares_with_numpy_2():
    """The file lists the public names of MXNet 2.0.0b1's `mx.np`, its modules and its array that NumPy 2.4 has too."""
    names = Path(__file__).with_name("mxnet2_names.txt").read_text().split()
    owners = {"": np.__all__, "linalg": np.linalg.__all__, "random": np.random.__all__, "ndarray": dir(np.ndarray)}
    assert len(names) > 400
    assert [name for name in names if name.rpartition(".")[2] not in owners[name.rpartition(".")[0]]] == []


def plain_functions(module):
    exported = {name: getattr(module, name) for name in module.__all__}
    return {name for name, f in exported.items() if callable(f) and not inspect.isclass(f) and type(f) is not operation}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_array_function_is_an_operation(module):
    assert plain_functions(module) - set(" ".join(NOT_OPERATIONS.values()).split()) == set()


def test_every_exception_is_needed():
    assert set(" ".join(NOT_OPERATIONS.values()).split()) - set().union(*map(plain_functions, MODULES)) == set()


def test_public_functions_survive_pickling():
    """Loader workers that are spawned get their transforms that way."""
    for module in (np, npx, np.fft, np.linalg, np.random):
        for name in module.__all__:
            if callable(function := getattr(module, name)):
                assert pickle.loads(pickle.dumps(function)) == function, name
