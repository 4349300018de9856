"""Public functions that share one body."""

import inspect
import pickle

import pytest

from glueball import np


@pytest.mark.parametrize("function", [np.add, np.min, np.nanstd, np.fft.rfft2, np.hanning, np.random.gumbel])
def test_a_variant_is_like_a_function_of_its_own(function):
    assert not {"name", "op"} & set(inspect.signature(function).parameters)
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an unexpected keyword argument 'colour'"):
        function(colour=1)
