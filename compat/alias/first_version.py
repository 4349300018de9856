"""How the modules of MXNet 1 differ from those of version 2."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from glueball.blocks import block as core_block
from glueball.blocks import initializer, parameter
from glueball.blocks.layers import functions as core_functions
from glueball.blocks.layers.normalization import GroupNorm
from glueball.blocks.symbol_block import SymbolBlock
from glueball.compat.conventions import training
from glueball.compat.gluon import block, data, extras, losses, metrics, optimizers, schedules
from glueball.compat.gluon import parameter as parameters
from glueball.compat.gluon.initializers import adapted_initializer
from glueball.compat.gluon.layers import adapted, adopted
from glueball.compat.legacy import functions
from glueball.compat.legacy.array import NDArray
from glueball.compat.legacy.bridge import in_dialect, serving
from glueball.nd.exports import defined_in
from glueball.train.data import dataset, loader

_REPLACED: dict[type, type] = {
    parameter.Parameter: parameters.Parameter,
    parameter.Constant: parameters.Constant,
    training.Trainer: optimizers.Trainer,
    SymbolBlock: extras.SymbolBlock,
    core_functions.Lambda: extras.Lambda,
    core_functions.HybridLambda: extras.HybridLambda,
    GroupNorm: extras.GroupNorm,
    loader.DataLoader: data.DataLoader,
    dataset.ArrayDataset: data.ArrayDataset,
}
_REDEFINED = {"gluon.loss": losses, "lr_scheduler": schedules}


def _adopting(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def model(*args: Any, prefix: str | None = None, **kwargs: Any) -> Any:
        with serving(False):
            return adopted(make(*args, **kwargs), prefix)

    return model


def _in_first_version(path: str, member: Any) -> Any:
    if not inspect.isclass(member):
        return _adopting(member) if path.startswith("gluon.model_zoo") else member
    if member in _REPLACED:
        return _REPLACED[member]
    if path in _REDEFINED and member.__name__ in vars(_REDEFINED[path]):
        return getattr(_REDEFINED[path], member.__name__)
    if issubclass(member, core_block.Block):
        return adapted(member)
    if issubclass(member, initializer.Initializer):
        return adapted_initializer(member)
    return data.adapted_dataset(member) if path.startswith("gluon.data.vision") else member


def changed(modules: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    result = {
        path: {name: _in_first_version(path, x) for name, x in members.items()}
        for path, members in modules.items()
        if not path.startswith(("gluon.metric", "gluon.contrib.estimator", "gluon.data.batchify"))
    }
    nn, rnn, split = result["gluon.nn"], result["gluon.rnn"], result["gluon.utils"]["split_and_load"]
    contrib = {name: nn[name] for name in nn if name.startswith(("PixelShuffle", "Identity"))}
    contrib |= {
        name: getattr(extras, name) for name in ("Concurrent", "HybridConcurrent", "SparseEmbedding", "SyncBatchNorm")
    }
    batching = dict.fromkeys(("default_batchify_fn", "default_mp_batchify_fn"), data.default_batchify_fn)

    def split_and_load(data: Any, *args: Any, **kwargs: Any) -> Any:
        """The parts of a batch, one on each device."""
        return split(data if isinstance(data, NDArray) else in_dialect(functions.array(data)), *args, **kwargs)

    more: dict[str, dict[str, Any]] = {
        "gluon": {"ParameterDict": parameters.ParameterDict},
        "gluon.parameter": {"ParameterDict": parameters.ParameterDict},
        "gluon.block": {"_flatten": block._flatten},
        "gluon.utils": {"split_and_load": split_and_load},
        "gluon.loss": {"_apply_weighting": extras._apply_weighting, "_reshape_like": extras._reshape_like},
        "gluon.contrib.nn": contrib,
        "gluon.contrib.cnn": {name: x for name, x in nn.items() if "Deformable" in name},
        "gluon.contrib.rnn": {name: x for name, x in rnn.items() if name.startswith(("Conv", "Variational", "LSTMP"))},
        "gluon.data.dataloader": batching | {"_MultiWorkerIter": data._MultiWorkerIter},
        "numpy_extension": {"save": functions.save, "load": functions.load_listed},
    }
    for path, members in more.items():
        result.setdefault(path, {}).update(members)
    result["optimizer"] = {name: x for name, x in defined_in(vars(optimizers)).items() if name != "Trainer"}
    result["metric"] = defined_in(vars(metrics))
    return result
