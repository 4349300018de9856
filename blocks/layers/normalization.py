"""Normalisation layers."""

from typing import Any

from glueball.backends.dtypes import DType, computing
from glueball.backends.shapes import one_axis
from glueball.blocks import initializer
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.basic import checked_count, checked_fraction, count_or_unknown
from glueball.blocks.parameter import Parameter
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import as_array
from glueball.nd.core.modes import is_training
from glueball.nd.ops.nn.batch_norm import batch_norm
from glueball.nd.ops.nn.layer_norm import group_norm, instance_norm, layer_norm, rms_norm
from glueball.nd.ops.primitives.elementwise import relu
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import example


def checked_epsilon(layer: Block, epsilon: float) -> float:
    if not 0 <= epsilon < 1:
        raise ValueError(
            f"{type(layer).__name__}: epsilon must be at least 0 and below 1, not {epsilon!r}; if that is the number "
            "of channels, leave it out or pass it as in_channels"
        )
    return epsilon


def changed_settings(**pairs: tuple[Any, Any]) -> str:
    """Of settings given as (value, default), those that differ, to follow others in a repr."""
    return "".join(f", {name}={value}" for name, (value, default) in pairs.items() if value != default)


class _Norm(Configured, HybridBlock):
    """A layer whose parameters all have one value for each channel along an axis."""

    epsilon: float
    __glueball_defaults__: tuple[float, bool, bool] = (1e-5, True, True)  # of epsilon, center and scale

    def __init__(
        self, axis: int, epsilon: float, center: bool, scale: bool, gamma: Initializer | str, in_channels: int
    ) -> None:
        super().__init__()
        self.__glueball_axis__, self.epsilon = axis, checked_epsilon(self, epsilon)
        self.__glueball_center__ = checked_flag(self, "center", center)
        self.__glueball_scale__ = checked_flag(self, "scale", scale)
        self.__glueball_channels__ = count_or_unknown(self, "in_channels", in_channels)
        self.gamma = _vector(self, "gamma", gamma, scale)

    def infer_shape(self, x: ndarray) -> None:
        shape = as_array(x).shape
        for parameter in self.__glueball_parameters__.values():
            parameter.shape = shape[one_axis(f"an input of shape {example(shape)}", self.__glueball_axis__, len(shape))]

    def __glueball_settings__(self) -> str:
        return f"{(self.gamma.shape or ())[0]} channels, axis={self.__glueball_axis__}{_shared_settings(self)}"


def _shared_settings(layer: _Norm) -> str:
    epsilon, center, scale = layer.__glueball_defaults__
    return changed_settings(
        epsilon=(layer.epsilon, epsilon),
        center=(layer.__glueball_center__, center),
        scale=(layer.__glueball_scale__, scale),
    )


def _vector(layer: _Norm, name: str, init: Initializer | str, trained: bool) -> Parameter:
    shape = layer.__glueball_channels__
    return Parameter(name, shape=shape, init=init, allow_deferred_init=True, differentiable=trained)


def _require_default(layer: _Norm, name: str, init: Initializer | str | None, default: type, flag: str) -> None:
    if init is not None and not isinstance(initializer.create(init), default):
        raise ValueError(f"{type(layer).__name__}: {name} has no effect with {flag}=False; pass {flag}=True")


class BatchNorm(_Norm):
    """Normalises each channel along `axis`, then scales it by `gamma` and shifts it by `beta`.

    Training uses the batch's statistics and updates running ones, of whose old value the share `momentum` stays.
    Prediction, and training with `use_global_stats`, uses the running ones. Without `scale` gamma counts as 1,
    and without `center` beta is not trained.
    """

    momentum: float
    use_global_stats: bool

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Initializer | str = "zeros",
        gamma_initializer: Initializer | str = "ones",
        running_mean_initializer: Initializer | str = "zeros",
        running_variance_initializer: Initializer | str = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, gamma_initializer, in_channels)
        self.momentum = checked_fraction(self, "momentum", momentum)
        if not scale:
            _require_default(self, "gamma_initializer", gamma_initializer, initializer.One, "scale")
        self.use_global_stats = checked_flag(self, "use_global_stats", use_global_stats)
        self.beta = _vector(self, "beta", beta_initializer, center)
        self.running_mean = _vector(self, "running_mean", running_mean_initializer, False)
        self.running_var = _vector(self, "running_var", running_variance_initializer, False)

    def __glueball_cast_own__(self, dtype: DType) -> None:
        super().__glueball_cast_own__(computing(dtype))  # running statistics would stop moving in float16

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        return batch_norm(
            x,
            self.gamma.data(x.device),
            self.beta.data(x.device),
            self.running_mean.data(x.device),
            self.running_var.data(x.device),
            eps=self.epsilon,
            momentum=self.momentum,
            fix_gamma=not self.__glueball_scale__,
            use_global_stats=self.use_global_stats,
            axis=self.__glueball_axis__,
        )

    def __glueball_settings__(self) -> str:
        frozen = changed_settings(use_global_stats=(self.use_global_stats, False))
        return f"{super().__glueball_settings__()}, momentum={self.momentum}{frozen}"


class BatchNormReLU(BatchNorm):
    """`BatchNorm`, then ReLU."""

    def forward(self, x: ndarray) -> ndarray:
        return relu(super().forward(x))


class LayerNorm(_Norm):
    """Normalises along `axis` by the mean and variance there, then scales by `gamma` and shifts by `beta`.

    Without `scale` gamma keeps its initial value, and without `center` beta does.
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Initializer | str = "zeros",
        gamma_initializer: Initializer | str = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, gamma_initializer, in_channels)
        self.beta = _vector(self, "beta", beta_initializer, center)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        if (gamma := self.gamma.data(x.device)).size == 1 and is_training():
            raise ValueError(
                f"LayerNorm: axis {self.__glueball_axis__} has one value, so the result would be beta whatever the "
                "input; normalise along another axis"
            )
        return layer_norm(x, gamma, self.beta.data(x.device), self.__glueball_axis__, self.epsilon)


class GroupNorm(_Norm):
    """Normalises each of `num_groups` groups of channels (axis 1) in each sample, then scales and shifts each channel.

    Without `scale` gamma keeps its initial value, and without `center` beta does.
    """

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Initializer | str = "zeros",
        gamma_initializer: Initializer | str = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(1, epsilon, center, scale, gamma_initializer, in_channels)
        self.__groups = checked_count(self, "num_groups", num_groups)
        self.beta = _vector(self, "beta", beta_initializer, center)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        return group_norm(x, self.gamma.data(x.device), self.beta.data(x.device), self.__groups, self.epsilon)

    def __glueball_settings__(self) -> str:
        return f"{(self.gamma.shape or ())[0]} channels in {self.__groups} groups{_shared_settings(self)}"


class InstanceNorm(_Norm):
    """Normalises each channel along `axis` in each sample, then scales it by `gamma` and shifts it by `beta`.

    Without `scale`, which is off by default, gamma keeps its initial value, and without `center` beta does.
    """

    __glueball_defaults__ = (1e-5, True, False)

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Initializer | str = "zeros",
        gamma_initializer: Initializer | str = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, gamma_initializer, in_channels)
        self.beta = _vector(self, "beta", beta_initializer, center)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        return instance_norm(
            x, self.gamma.data(x.device), self.beta.data(x.device), self.epsilon, axis=self.__glueball_axis__
        )


class RMSNorm(_Norm):
    """Divides by the root mean square along `axis`, then scales by `gamma`. No mean is subtracted.

    Only with `center` is there a `beta`, which is added. Without `scale` gamma keeps its initial value.
    """

    __glueball_defaults__ = (1e-6, False, True)

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-6,
        center: bool = False,
        scale: bool = True,
        beta_initializer: Initializer | str = "zeros",
        gamma_initializer: Initializer | str = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, gamma_initializer, in_channels)
        if not center:
            _require_default(self, "beta_initializer", beta_initializer, initializer.Zero, "center")
        self.beta = _vector(self, "beta", beta_initializer, True) if center else None

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        beta = None if self.beta is None else self.beta.data(x.device)
        return rms_norm(x, self.gamma.data(x.device), beta, self.__glueball_axis__, self.epsilon)
