"""What a kernel can do to its results before they leave the cache."""

from collections.abc import Callable
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import computing
from glueball.backends.lowering import pointwise


class Epilogue(NamedTuple):
    """`clip((sums - centre) * scale + bias + residual, *bounds)`, without the parts that are None.

    The centre, the scale and the bias have a value for each channel. The first two come together, and subtracting first
    keeps a large mean from swamping the rest. A kernel needs the residual laid out like its result.
    No bound is NaN or -0.0.
    """

    bias: Buffer | None = None
    scale: Buffer | None = None
    residual: Buffer | None = None
    bounds: tuple[float, float] | None = None
    centre: Buffer | None = None

    @property
    def operands(self) -> list[Buffer]:
        return [x for x in (self.centre, self.scale, self.bias, self.residual) if x is not None]

    @property
    def description(self) -> tuple[bool, bool, bool, tuple[float, float] | None]:
        return self.bias is not None, self.scale is not None, self.residual is not None, self.bounds

    def mapped(self, change: Callable[[Buffer], Buffer]) -> "Epilogue":
        centre, scale, bias, residual = (x and change(x) for x in (self.centre, self.scale, self.bias, self.residual))
        return Epilogue(bias, scale, residual, self.bounds, centre)

    def after(self, builder: Builder, bias: Buffer | None) -> "Epilogue":
        """For sums that get this bias first."""
        if bias is None:
            return self
        if self.centre is None:
            return self._replace(bias=bias)
        writer = pointwise.PointwiseWriter(builder, bias.shape)
        centre = writer.apply("subtract", [writer.load(self.centre), writer.load(bias)], bias.dtype)
        return self._replace(centre=writer.finish([centre])[0])

    def finish_apart(self, builder: Builder, out: Buffer, sums: Buffer) -> None:
        """In a kernel of its own. The operands have to broadcast."""
        writer = pointwise.PointwiseWriter(builder, out.shape)
        dtype = computing(out.dtype)
        value = writer.cast(writer.load(sums), dtype)
        steps = [("subtract", self.centre), ("multiply", self.scale), ("add", self.bias), ("add", self.residual)]
        for loop, operand in steps:
            if operand is not None:
                value = writer.apply(loop, [value, writer.cast(writer.load(operand), dtype)], dtype)
        for loop, bound in zip(("maximum", "minimum"), self.bounds or (), strict=False):
            value = writer.apply(loop, [value, writer.number(bound, dtype)], dtype)
        writer.finish([writer.cast(value, out.dtype)], [out])


NO_EPILOGUE = Epilogue()
