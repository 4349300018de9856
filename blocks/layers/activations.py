"""Activation layers that have a class of their own."""

from glueball.blocks.block import HybridBlock
from glueball.blocks.initializer import Constant, Initializer
from glueball.blocks.layers.basic import checked_count
from glueball.blocks.parameter import Parameter
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import as_array
from glueball.nd.exports import export_own
from glueball.nd.ops.nn.rectifiers import leaky_relu, swish
from glueball.pyx.array import ndarray

_QUARTER = Constant(0.25)


class LeakyReLU(Configured, HybridBlock):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    alpha: float

    def __init__(self, alpha: float) -> None:
        super().__init__()
        if not alpha >= 0:
            raise ValueError(f"LeakyReLU: alpha must be at least 0, not {alpha!r}")
        self.alpha = alpha

    def forward(self, x: ndarray) -> ndarray:
        return leaky_relu(x, slope=self.alpha)

    def __glueball_settings__(self) -> str:
        return str(self.alpha)


class PReLU(Configured, HybridBlock):
    """A leaky ReLU that learns its slope `alpha`: one for all, or one for each of `in_channels` along axis 1."""

    def __init__(self, alpha_initializer: Initializer | str = _QUARTER, in_channels: int = 1) -> None:
        super().__init__()
        if isinstance(alpha_initializer, int | float):
            raise TypeError(f"PReLU: {alpha_initializer} is no initializer; pass in_channels by name, or a Constant")
        self.alpha = Parameter("alpha", shape=checked_count(self, "in_channels", in_channels), init=alpha_initializer)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        return leaky_relu(x, self.alpha.data(x.device), "prelu")


class ELU(Configured, HybridBlock):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, x: ndarray) -> ndarray:
        return leaky_relu(x, act_type="elu", slope=self.alpha)

    def __glueball_settings__(self) -> str:
        return str(self.alpha)


class SELU(HybridBlock):
    """The ELU scaled so that activations keep zero mean and unit variance."""

    def forward(self, x: ndarray) -> ndarray:
        return leaky_relu(x, act_type="selu")


class GELU(Configured, HybridBlock):
    """`x` times the normal distribution function of `x`: exactly ('erf'), or as GPT-2 approximates it ('tanh')."""

    approximation: str

    def __init__(self, approximation: str = "erf") -> None:
        super().__init__()
        if approximation not in ("erf", "tanh"):
            raise ValueError(f"GELU: approximation must be 'erf' or 'tanh', not {approximation!r}")
        self.approximation = approximation

    def forward(self, x: ndarray) -> ndarray:
        return leaky_relu(x, act_type=f"gelu_{self.approximation}")

    def __glueball_settings__(self) -> str:
        return self.approximation


class Swish(Configured, HybridBlock):
    """`x * sigmoid(beta * x)`"""

    beta: float

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, x: ndarray) -> ndarray:
        return swish(x, self.beta)

    def __glueball_settings__(self) -> str:
        return str(self.beta)


class SiLU(HybridBlock):
    """`x * sigmoid(x)`"""

    def forward(self, x: ndarray) -> ndarray:
        return swish(x)


export_own(globals())
