"""Says what to use in place of a name that the alias lacks."""

import difflib
import sys
from collections.abc import Collection

_BLOCKS = "write the model as a HybridBlock; saved graphs open with sym.load or gluon.SymbolBlock.imports"
_LOADER = "use gluon.data.DataLoader, with gluon.data.vision.ImageRecordDataset and its transforms for images"
_MPI = "use gluon.Trainer, which sums gradients over devices, and with kvstore='mpi' over machines"
# By the start of the full name. The longest that fits counts.
_REMEDIES = {
    "mxnet.executor": _BLOCKS,
    "mxnet.rnn": "use gluon.rnn",
    "mxnet.module.": "use Module for prediction, and gluon.SymbolBlock.imports with a Trainer for training",
    "mxnet.model.FeedForward": "use model.load_checkpoint and mod.Module",
    "mxnet.callback": "log from the training loop, or use the event handlers of glueball.gluon.contrib.estimator",
    "mxnet.gluon.contrib.estimator": "write the loop with gluon.Trainer, or use glueball.gluon.contrib.estimator",
    "mxnet.gluon.metric": "use mx.metric, as in version 1.9",
    "mxnet.metric": "use mx.gluon.metric, as in version 2",
    "mxnet.monitor": "use a block's register_forward_hook",
    "mxnet.kv": _MPI,
    "mxnet.io.": _LOADER,
    "mxnet.image.Image": _LOADER,
    "mxnet.image.Create": _LOADER,
    "mxnet.optimizer.get_updater": "use gluon.Trainer, or the optimizer's create_state and update",
    "mxnet.optimizer.LAMB": "use glueball.optimizer.LAMB",
    "mxnet.optimizer.Signum": "use SGD, or subclass Optimizer for the sign rule",
    "mxnet.ndarray.contrib.Proposal": "decode the anchors with broadcast operators, and use contrib.box_nms",
    "mxnet.ndarray.load_frombuffer": "use nd.load(io.BytesIO(buffer))",
    "mxnet.ndarray.sparse": "arrays are dense; for sparse gradients use Embedding(sparse_grad=True)",
    "mxnet.viz": "use block.graph(x).draw(path) or `glueball inspect --draw`",
    "mxnet.visualization": "use block.graph(x).draw(path) or `glueball inspect --draw`",
    "mxnet.profiler.": "use glueball.profiler.Profiler",
    "mxnet.engine": "leave it out, since operators run as they are called",
    "mxnet.contrib.amp.": "use glueball.amp.convert_hybrid_block(net, 'bfloat16')",
    "mxnet.amp.": "use glueball.amp.convert_hybrid_block(net, 'bfloat16')",
    "mxnet.contrib.onnx": "use glueball.onnx.load, glueball.onnx.export or `glueball convert`",
    "mxnet.contrib.quantization": "build the model from glueball.gluon, and use its quantize",
    "mxnet.gluon.probability": "use np.random",
    "mxnet.test_utils.check_": "compare with assert_almost_equal, and with autograd.grad for gradients",
}
_OF_ONE_VERSION = ("mxnet.metric", "mxnet.gluon.metric", "mxnet.gluon.contrib.estimator")
# By the start of the module's name and the end of the member's.
_FAMILIES = {
    ("mxnet.image", "Aug"): "use gluon.data.vision.transforms",
    ("mxnet.ndarray", "_update"): "use gluon.Trainer, or the update method of an optimizer in mx.optimizer",
}


def _fits(whole: str, start: str) -> bool:
    """A module that only the other version has says nothing about the members that it lacks in its own."""
    return whole.startswith(start) and not (start in _OF_ONE_VERSION and whole != start)


def explanation(module: str, name: str, present: Collection[str]) -> str:
    whole = f"{module}.{name}"
    known = max((start for start in _REMEDIES if _fits(whole, start)), key=len, default=None)
    numpy_has = [
        f"mx.{each}.{name}" for each in ("np", "npx") if name in getattr(sys.modules["glueball"], each).__all__
    ]
    nearest = difflib.get_close_matches(name, [each for each in present if each[0] != "_"], 1)
    remedies = [
        *([_REMEDIES[known]] if known else []),
        *(remedy for (start, end), remedy in _FAMILIES.items() if module.startswith(start) and name.endswith(end)),
        *(f"the nearest is {x}" for x in numpy_has + [f"{module}.{x}" for x in nearest]),
    ]
    return f"Glueball has no {whole}; {next(iter(remedies), 'the migration guide lists what is supported')}"
