"""What an estimator does with one batch."""

from collections.abc import Callable
from typing import Any, TypeAlias

from glueball.backends.device import Device
from glueball.backends.shapes import one_axis
from glueball.blocks.replicas import split_and_load
from glueball.nd.autograd.variables import backward
from glueball.nd.core.asarray import as_array
from glueball.nd.core.modes import pause, record
from glueball.pyx.array import ndarray
from glueball.train.amp import scale_loss
from glueball.train.estimator.state import EstimatorLike

Results: TypeAlias = tuple[list[ndarray], list[ndarray], list[Any], list[ndarray]]


class BatchProcessor:
    """Runs a batch of (data, label). Subclass it for other batches, or for several inputs or losses.

    Both methods return four lists with an entry for each device: data, labels, predictions and losses.
    """

    def fit_batch(self, estimator: EstimatorLike, train_batch: Any, batch_axis: int = 0) -> Results:
        """Run forward and backward. A `GradientUpdateHandler` then updates the parameters."""
        data, label = _split(train_batch, estimator.device, batch_axis)
        trainer = estimator.trainer
        with record():
            pred, loss = _forward(estimator.net, estimator.loss, data, label)
            if trainer.__glueball_state__.scaled is None:
                backward(loss)
            else:
                with scale_loss(loss, trainer) as scaled:
                    backward(scaled)
        return data, label, pred, loss

    def evaluate_batch(self, estimator: EstimatorLike, val_batch: Any, batch_axis: int = 0) -> Results:
        """Run `val_net` and `val_loss` in prediction mode."""
        data, label = _split(val_batch, estimator.device, batch_axis)
        with pause():
            return data, label, *_forward(estimator.val_net, estimator.val_loss, data, label)


def _forward(
    net: Callable[..., Any], loss: Callable[..., Any], data: list[ndarray], label: list[ndarray]
) -> tuple[list[Any], list[ndarray]]:
    pred = [net(x) for x in data]
    return pred, [loss(*pair) for pair in zip(pred, label, strict=True)]


def _split(batch: Any, devices: list[Device], batch_axis: int) -> tuple[list[ndarray], list[ndarray]]:
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        found = f"{len(batch)} fields" if isinstance(batch, tuple | list) else f"a {type(batch).__name__}"
        raise ValueError(
            f"Estimator: a batch must be (data, label), as a DataLoader gives them, not {found}; for other batches, "
            "subclass BatchProcessor"
        )
    data, label = (as_array(field, None, devices[0]) for field in batch)
    if len(devices) == 1:
        return [data.to_device(devices[0])], [label.to_device(devices[0])]
    used = devices[: data.shape[one_axis("batch_axis", batch_axis, data.ndim)] or 1]
    label_axis = batch_axis if label.ndim > 1 else 0
    return split_and_load(data, used, batch_axis, False), split_and_load(label, used, label_axis, False)
