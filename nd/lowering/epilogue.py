"""What a CPU kernel can do to its results before they leave the cache."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from glueball.nd.lowering import tiles
from glueball.nd.lowering.buffer import Buffer
from glueball.nd.lowering.builder import Builder


class Epilogue(NamedTuple):
    """`clip(sums * scale + bias + residual, *bounds)`, without the parts that are None.

    The bias and the scale have a value for each channel. A kernel needs the residual laid out like its result.
    No bound is NaN or -0.0.
    """

    bias: Buffer | None = None
    scale: Buffer | None = None
    residual: Buffer | None = None
    bounds: tuple[float, float] | None = None

    @property
    def operands(self) -> list[Buffer]:
        return [x for x in (self.bias, self.scale, self.residual) if x is not None]

    @property
    def description(self) -> tuple[bool, bool, bool, tuple[float, float] | None]:
        return self.bias is not None, self.scale is not None, self.residual is not None, self.bounds

    def with_operands(self, operands: Sequence[Buffer]) -> "Epilogue":
        rest = iter(operands)
        bias, scale, residual = (x and next(rest) for x in (self.bias, self.scale, self.residual))
        return Epilogue(bias, scale, residual, self.bounds)

    def mapped(self, change: Callable[[Buffer], Buffer]) -> "Epilogue":
        return self.with_operands(list(map(change, self.operands)))

    def after(self, builder: Builder, bias: Buffer | None) -> "Epilogue":
        """For sums that get this bias first."""
        if bias is None or self.scale is None or self.bias is None:
            return self if bias is None else self._replace(bias=bias)
        writer = tiles.TileWriter(builder, bias.shape)
        scaled = writer.apply("multiply", [writer.load(bias), writer.load(self.scale)], bias.dtype)
        return self._replace(bias=writer.finish([writer.apply("add", [scaled, writer.load(self.bias)], bias.dtype)])[0])

    def finish_apart(self, builder: Builder, out: Buffer, sums: Buffer) -> None:
        """In a kernel of its own. The operands have to broadcast."""
        writer = tiles.TileWriter(builder, out.shape)
        value = writer.cast(writer.load(sums), out.dtype)
        for loop, operand in (("multiply", self.scale), ("add", self.bias), ("add", self.residual)):
            if operand is not None:
                value = writer.apply(loop, [value, writer.load(operand)], out.dtype)
        for loop, bound in zip(("maximum", "minimum"), self.bounds or (), strict=False):
            value = writer.apply(loop, [value, writer.number(bound, out.dtype)], out.dtype)
        writer.finish([value], [out])


NO_EPILOGUE = Epilogue()
