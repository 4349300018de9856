"""The low-rank adapter, from Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models"."""

from glueball.backends.dtypes import DType
from glueball.blocks.block import HybridBlock
from glueball.blocks.initializer import Uniform
from glueball.blocks.parameter import Parameter
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.nn.fully_connected import fully_connected
from glueball.pyx.array import ndarray


class Adapter(HybridBlock):
    """What `alpha / rank * up @ down` would add to a Dense layer's result as a part of its weight."""

    def __init__(self, units: int, inputs: int, dtype: DType, rank: int, alpha: float, rate: float) -> None:
        super().__init__()
        self.rank, self.alpha, self.rate = rank, alpha, rate
        self.down = Parameter("down", shape=(rank, inputs), dtype=dtype, init=Uniform(inputs**-0.5))
        self.up = Parameter("up", shape=(units, rank), dtype=dtype, init="zeros")  # so it changes nothing at first

    def forward(self, x: ndarray, flatten: bool) -> ndarray:
        x = dropout(x, self.rate) if self.rate else x
        narrow = fully_connected(x, self.down.data(x.device), flatten=flatten)
        return fully_connected(narrow * (self.alpha / self.rank), self.up.data(x.device), flatten=False)

    def __glueball_settings__(self) -> str:
        return f"rank={self.rank}, alpha={self.alpha}, dropout={self.rate}"
