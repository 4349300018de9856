"""The graph and parameter files that `mx.model` calls a checkpoint, and `mx.mod.Module` for prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from glueball.backends.device import Device, chosen_device
from glueball.compat.gluon.metrics import create as create_metric
from glueball.compat.legacy import functions
from glueball.compat.legacy.batches import DataBatch, NDArrayIter
from glueball.compat.legacy.bridge import legacy
from glueball.compat.legacy.dialect import plain
from glueball.compat.symbols.block import ImportedBlock
from glueball.compat.symbols.symbol import Symbol, load
from glueball.nd.core.asarray import as_array
from glueball.nd.core.modes import pause
from glueball.nd.files import replacing_all
from glueball.nd.ops.manipulation import joining

Arrays = dict[str, Any]

_FOR_PREDICTION = "Module only predicts; to train the graph, open it with gluon.SymbolBlock.imports and use a Trainer"


def load_params(prefix: str, epoch: int) -> tuple[Arrays, Arrays]:
    """The arguments and the auxiliary states in `<prefix>-<epoch>.params`."""
    saved = functions.load(path := f"{prefix}-{epoch:04}.params")
    if not isinstance(saved, dict) or not all(key.startswith(("arg:", "aux:")) for key in saved):
        raise ValueError(f"{path} is no checkpoint, whose names start with 'arg:' or 'aux:'; use nd.load")
    first, second = ({key[4:]: x for key, x in saved.items() if key.startswith(kind)} for kind in ("arg", "aux"))
    return first, second


def load_checkpoint(prefix: str, epoch: int) -> tuple[Symbol, Arrays, Arrays]:
    """The graph in `<prefix>-symbol.json`, with what `load_params` gives."""
    return load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


def save_checkpoint(prefix: str, epoch: int, symbol: Symbol | None, arg_params: Arrays, aux_params: Arrays) -> None:
    """Write the files that `load_checkpoint` reads."""
    sections = {"arg": arg_params, "aux": aux_params}
    named = {f"{kind}:{name}": x for kind, arrays in sections.items() for name, x in arrays.items()}
    paths = [f"{prefix}-{epoch:04}.params", f"{prefix}-symbol.json"]
    with replacing_all(*paths[: 1 if symbol is None else 2]) as streams:
        functions.save(streams[0], named)
        if symbol is not None:
            symbol.save(streams[1])


class Module:
    """Predicts with a loaded graph, on the first of the devices. Its inputs may have any shape, whatever was bound."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Device | Sequence[Device] | None = None,
    ) -> None:
        self.symbol, self.data_names, self.label_names = symbol, list(data_names), list(label_names or ())
        self.output_names, self.binded, self.params_initialized = symbol.list_outputs(), False, False
        self._device = chosen_device(context[0] if isinstance(context, Sequence) else context)
        self._block, self._outputs = ImportedBlock(symbol, self.data_names), []  # type: ignore[var-annotated]
        self._block.hybridize()

    @classmethod
    def load(cls, prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """A module with the graph and the parameters of a checkpoint."""
        if load_optimizer_states:
            raise NotImplementedError(_FOR_PREDICTION)
        symbol, arguments, states = load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module.set_params(arguments, states)
        return module

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
    ) -> None:
        """Name the inputs, in the order in which batches hold them."""
        names = [description[0] for description in data_shapes]
        if sorted(names) != sorted(self.data_names):
            raise ValueError(f"Module.bind: the inputs are named {self.data_names}, not {names}; pass data_names")
        if inputs_need_grad:
            raise NotImplementedError(_FOR_PREDICTION)
        self.data_shapes, self.label_shapes, self.binded = list(data_shapes), label_shapes, True
        self._label_shapes = label_shapes

    def set_params(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any],
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Take the values of the graph's parameters, none of which may be missing. Others are ignored."""
        given = plain({**arg_params, **(aux_params or {})})
        self._block.load_dict(given, self._device, ignore_extra=True, cast_dtype=True, dtype_source="saved")
        self.params_initialized = True

    def get_params(self) -> tuple[Arrays, Arrays]:
        """The arguments and the auxiliary states."""
        arrays = {name: legacy(parameter.data()) for name, parameter in self._block.collect_params().items()}
        states = {name: arrays.pop(name) for name in self.symbol.list_auxiliary_states()}
        return arrays, states

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Compute what `get_outputs` then gives."""
        if is_train:
            raise NotImplementedError(_FOR_PREDICTION)
        if not (self.binded and self.params_initialized):
            raise RuntimeError("Module.forward: call bind and set_params first")
        given = dict(zip((description[0] for description in self.data_shapes), plain(data_batch.data), strict=True))
        with pause():
            results = self._block(*(as_array(given[name]).to_device(self._device) for name in self.data_names))
        self._outputs = legacy(results if isinstance(results, list) else [results])

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Those of the last `forward`; without merging, each in a list of its own."""
        return [x if merge_multi_context else [x] for x in self._outputs]

    def iter_predict(self, eval_data: Any, num_batch: int | None = None, reset: bool = True) -> Iterator[Any]:
        """For each batch its outputs without the padding, its number and itself."""
        if reset:
            eval_data.reset()
        for number, batch in enumerate(eval_data):
            if number == num_batch:
                return
            self.forward(batch)
            yield [x[: len(x) - (batch.pad or 0)] for x in self._outputs], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        """The outputs for an array or for all the batches of an iterator."""
        batches = NDArrayIter(eval_data, None, len(eval_data)) if hasattr(eval_data, "shape") else eval_data
        outputs = [each for each, *_ in self.iter_predict(batches, num_batch, reset)]
        if not merge_batches:
            return outputs
        merged = legacy([joining.concatenate(parts) for parts in zip(*plain(outputs), strict=True)])
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def score(self, eval_data: Iterable[DataBatch], eval_metric: Any, num_batch: int | None = None) -> Any:
        """The names and the values of a metric over the batches."""
        metric = create_metric(eval_metric)
        metric.reset()
        for outputs, _, batch in self.iter_predict(eval_data, num_batch):
            metric.update([x[: len(outputs[0])] for x in batch.label], outputs)
        return metric.get_name_value()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Module has no {name!r}. {_FOR_PREDICTION}")
