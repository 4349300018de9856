"""No name that a subclass may choose is one that Glueball relies on."""

import inspect
import re

import pytest

from glueball import autograd, gluon, initializer, lr_scheduler, np, optimizer
from glueball.gluon.contrib import estimator
from glueball.gluon.data import batchify, vision
from glueball.gluon.model_zoo import vision as zoo

MODULES = [autograd, gluon, gluon.nn, gluon.rnn, gluon.loss, gluon.metric, gluon.data, batchify, vision, zoo]
MODULES += [vision.transforms, estimator, initializer, lr_scheduler, optimizer]
PUBLIC = [value for module in MODULES for name in module.__all__ if isinstance(value := getattr(module, name), type)]
PUBLIC = [kind for kind in PUBLIC if kind.__name__ != "RowSparse"]  # like the array, it is no base class
CLASSES = {base for kind in PUBLIC if not issubclass(kind, tuple | np.ndarray) for base in kind.__mro__}
# The manual tells subclasses to use these, and IPython asks for the last.
DOCUMENTED = {"_init_weight", "_update_count", "_index_update_count", "_get_lr", "_get_lrs", "_get_wd", "_get_wds"}
DOCUMENTED |= {"_repr_png_"}


def test_public_classes_have_no_names_with_one_underscore():
    ours = [kind for kind in CLASSES if kind.__module__.startswith("glueball.")]
    found = {
        f"{kind.__name__}.{name}"
        for kind in ours
        for name in [*vars(kind), *re.findall(r"self\.(_\w+)", inspect.getsource(kind))]
        if re.match(r"_[a-z]", name) and name not in DOCUMENTED and not name.startswith("_abc")
    }
    assert len(ours) > 200
    assert found == set()


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_block_may_name_its_own_helpers_freely(hybridized):
    class Own(gluon.nn.Dense):
        def _run(self, x):
            return x + 1

        _forward = _call = _settings = _walk = _run

        def forward(self, x):
            return self._run(super().forward(x))

    block = Own(1)
    block._children = block._parameters = block._hooks = block._graphs = "mine"
    block.initialize("ones")
    block.hybridize(hybridized)
    assert (block(np.ones((1, 2))).item(), list(block.collect_params())) == (3, ["weight", "bias"])
