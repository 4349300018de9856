"""Batch normalisation over the samples of all ranks."""

import itertools
import math
from typing import Any

from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.backends.dtypes import FLOAT64, computing, is_float
from glueball.backends.shapes import Spec, one_axis
from glueball.blocks.layers.basic import checked_count
from glueball.blocks.layers.normalization import BatchNorm
from glueball.nd.core.asarray import as_array
from glueball.nd.core.host_operator import with_arrays
from glueball.nd.core.modes import is_training, unrecorded
from glueball.nd.core.operator import OPERATORS, Kind, Operator
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import expand_dims
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.nn.batch_norm import update_statistics
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import full
from glueball.pyx.array import ndarray
from glueball.train.distributed.world import if_several, joined

_layers = itertools.count()


def _add_up(label: str, own: NDArray[Any]) -> NDArray[Any]:
    world, total = joined(), own.copy()
    world.agree("SyncBatchNorm", f"{label}, with {own.size} values")
    world.add_up([total.reshape(-1)])
    return total


# Every rank's loss depends on the sum, so the gradient is a sum too.
_SUM: Any = Operator(
    "sum_over_ranks",
    Kind.OPAQUE,
    lowering=with_arrays(_add_up),
    infer=lambda label, x: Spec(x.shape, x.dtype),
    gradient=(lambda cotangent, call: _SUM(cotangent, attrs=f"{call.attrs}, backward"),),
)
_SUM.may_fail = True
del OPERATORS[_SUM.name]  # no graph file may start MPI


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` whose training statistics are those of all ranks' samples together.

    Each rank has one device, so `num_devices` changes nothing. All ranks must run it, forward and backward, in the same
    order. The other arguments are `BatchNorm`'s, and in prediction or in a job of one process it is just that.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        *args: Any,
        axis: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, momentum, epsilon, *args, in_channels=in_channels, **kwargs)  # type: ignore[misc]
        if num_devices is not None:
            checked_count(self, "num_devices", num_devices)
        self.__number = next(_layers)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        trains = is_training() and not self.use_global_stats
        if trains and len(self.gamma.list_device()) > 1:
            raise NotImplementedError(
                "SyncBatchNorm cannot join several devices of one process; start a rank for each with mpiexec"
            )
        if not trains or if_several() is None:
            return super().forward(x)
        axis = one_axis("SyncBatchNorm", self.__glueball_axis__, x.ndim)
        gamma, beta = self.gamma.data(x.device), self.beta.data(x.device)
        if not is_float(x.dtype) or (x.shape[axis],) != gamma.shape:
            raise ValueError(
                f"SyncBatchNorm needs floats with {len(gamma)} channels on axis {axis}, not {x.dtype} of {x.shape}"
            )
        others = [other for other in range(x.ndim) if other != axis]
        wide = x.astype(computing(x.dtype), copy=False)
        mean = self.__mean(wide, others, "mean")
        centred = wide - expand_dims(mean, others)
        variance = self.__mean(centred * centred, others, "variance")
        running = self.running_mean.data(x.device), self.running_var.data(x.device)
        with unrecorded():
            pairs = zip(running, (mean, variance), strict=True)
            update_statistics(x, *running, *(old * self.momentum + new * (1 - self.momentum) for old, new in pairs))
        scale = (gamma if self.__glueball_scale__ else where(False, gamma, 1)) / (variance + self.epsilon) ** 0.5
        return (centred * expand_dims(scale, others) + expand_dims(beta, others)).astype(x.dtype, copy=False)

    def __mean(self, x: ndarray, axes: list[int], what: str) -> ndarray:
        count = full((1,), math.prod(x.shape[axis] for axis in axes), FLOAT64, device=cpu())
        own = concatenate([x.sum(axes).to_device(cpu()).astype(FLOAT64), count])
        total: ndarray = _SUM(own, attrs=f"number {self.__number}, for its {what}")
        message = "SyncBatchNorm: training needs more than one value for each channel; use larger batches"
        count = checked(total[-1], total[-1] == 1, message)
        return (total[:-1] / count).astype(x.dtype).to_device(x.device)
