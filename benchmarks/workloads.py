"""The kinds of work that are measured, with data that is the same for every contestant."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

Host = NDArray[Any]


class Entry(NamedTuple):
    """A contestant's way to do a workload. `results` gives what the last `step` computed."""

    step: Callable[[], object]
    results: Callable[[], list[Host]]


def normal(seed: int, *shape: int) -> Host:
    return numpy.random.default_rng(seed).standard_normal(shape, dtype="float32")


def digits(count: int, channels: int, height: int, width: int) -> Host:
    """Handwritten digits, enlarged by linear interpolation inside a margin. Most of each image is exactly zero."""
    table = numpy.loadtxt(Path(__file__).parents[1] / "examples" / "digits" / "digits.csv.gz", delimiter=",")
    rows, columns = (
        numpy.maximum(1 - abs(numpy.linspace(-2, 9, size)[:, None] - numpy.arange(8)), 0) for size in (height, width)
    )
    images = rows @ table[:count, :64].reshape(count, 1, 8, 8) @ columns.T / 16
    return images.repeat(channels, 1).astype("float32")


@dataclass(frozen=True)
class Training:
    """One step: forward, cross-entropy, backward and the update.

    Each of `convolutions` is a 3x3 convolution with padding, BatchNorm, ReLU and 2x2 max-pooling. The rate is so
    small that the one batch is never learnt, which would leave only tiny gradients to time. The results are the
    loss, each weight's gradient, and each weight after the update.
    """

    input_shape: tuple[int, ...]
    convolutions: tuple[int, ...]
    dense: tuple[int, ...]
    optimizer: str
    learning_rate: float = 1e-5
    momentum: float = 0.9
    on_digits: bool = False

    def batch(self) -> tuple[Host, Host]:
        inputs = digits(*self.input_shape) if self.on_digits else normal(0, *self.input_shape)
        return inputs, numpy.random.default_rng(1).integers(self.dense[-1], size=self.input_shape[0])

    def weights(self) -> Iterator[Host]:
        """Of the convolutions, then of the dense layers. Biases start at zero."""
        inputs, *space = self.input_shape[1:]
        for channels in self.convolutions:
            yield normal(channels, channels, inputs, 3, 3) / numpy.float32(3 * inputs**0.5)
            inputs, space = channels, [length // 2 for length in space]
        inputs *= int(numpy.prod(space))
        for units in self.dense:
            yield normal(units, units, inputs) / numpy.float32(inputs**0.5)
            inputs = units


@dataclass(frozen=True)
class Expression:
    """`function(xp, *operands)` with each library's own module and arrays, `repeats` times in a step.

    If it is `compiled`, contestants that can compile it do.
    """

    function: Callable[..., Any]
    operands: Callable[[], Sequence[Host]]
    repeats: int = 1
    compiled: bool = False

    def entry(self, function: Callable[..., Any], operands: Sequence[Any], to_host: Callable[[Any], Host]) -> Entry:
        def step() -> None:
            for _ in range(self.repeats):
                function(*operands)

        return Entry(step, lambda: [to_host(function(*operands))])


@dataclass(frozen=True)
class Gradient:
    """`function(xp, x, *others)`, and from a given gradient of the result that of `x`.

    A contestant that spells the function otherwise has it under its module's name in `spellings`.
    """

    function: Callable[..., Any]
    operands: Callable[[], Sequence[Host]]
    spellings: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    in_npx: bool = False  # whether Glueball passes that as `xp`

    def function_for(self, xp: Any) -> Callable[..., Any]:
        return functools.partial(self.spellings.get(xp.__name__, self.function), xp)


@dataclass(frozen=True)
class Matmul:
    """`a @ b`, where the operands named in `transposed` are stored that way."""

    rows: int
    depth: int
    columns: int
    transposed: str = ""

    def operands(self, convert: Callable[[Host], Any]) -> list[Any]:
        shapes = {"a": (self.rows, self.depth), "b": (self.depth, self.columns)}
        return [
            convert(normal(seed, *shape[::-1])).T if name in self.transposed else convert(normal(seed, *shape))
            for seed, (name, shape) in enumerate(shapes.items())
        ]


@dataclass(frozen=True)
class LazyStep:
    """Sums of `bags` bags of `bag_size` rows of a table, their squared error, and an update of only the rows used.

    The steps go round several batches, so that a large table's rows are not waiting in the cache. The results are
    the first step's sums and the change in the rows that it used.
    """

    rows: int
    optimizer: str
    width: int = 32
    bags: int = 512
    bag_size: int = 32
    learning_rate: float = 1e-2

    def table(self) -> Host:
        return numpy.resize(normal(0, 9973, self.width), (self.rows, self.width))

    def batches(self) -> Host:
        return numpy.random.default_rng(1).integers(self.rows, size=(64, self.bags * self.bag_size))

    def targets(self) -> Host:
        return normal(2, self.bags, self.width)


@dataclass(frozen=True)
class Model:
    """A network that each contestant builds under this `name`. Without an optimizer it only predicts.

    A step takes the gradient of the mean squared error. The results are the outputs and, joined, the gradients.
    Biases and the norms' vectors start near `offset`.
    """

    name: str
    input_shape: tuple[int, ...]
    optimizer: str | None = None
    learning_rate: float = 1e-5
    momentum: float = 0.9
    offset: float = 0.5
    draws: str = ""  # "once" or in "each layer", from `random`, which has Glueball retrace the model
    on_digits: bool = False

    def batch(self) -> Host:
        return digits(*self.input_shape) if self.on_digits else normal(0, *self.input_shape)

    def targets(self, shape: Sequence[int]) -> Host:
        return normal(1, *shape)

    def starts(self, shapes: Iterable[Sequence[int]]) -> Iterator[Host]:
        """The first values of the parameters that are trained, in order."""
        for seed, (length, *others) in enumerate(shapes, 2):
            values = normal(seed, length, *others)
            yield values / numpy.float32(math.prod(others) ** 0.5) if others else self.offset + values / 8


@dataclass(frozen=True)
class Decoding(Model):
    """GPT-2 small scores the token after one more, with the keys and values of `seen` earlier ones in its caches."""

    layers: int = 12
    width: int = 768
    heads: int = 12
    vocabulary: int = 50257
    seen: int = 64
    capacity: int = 128

    def batch(self) -> Host:
        return numpy.random.default_rng(0).integers(self.vocabulary, size=self.input_shape)

    def caches(self) -> Host:
        """(layers, keys or values, batch, heads, capacity, head size)"""
        return normal(1, self.layers, 2, self.input_shape[0], self.heads, self.capacity, self.width // self.heads)


@dataclass(frozen=True)
class MixedTraining(Model):
    """A step of cross-entropy with float32 weights and arithmetic in `dtype`. GPT-2 has a label for every token.

    The results are the loss, and the gradients of the first two parameters and the last, or the starts of long ones.
    """

    classes: int = 1000
    dtype: str = "bfloat16"

    @property
    def decoder(self) -> Decoding | None:
        if self.name != "gpt2":
            return None
        return Decoding(self.name, self.input_shape, vocabulary=self.classes, capacity=self.input_shape[1])

    def batch(self) -> Host:
        return (self.decoder or super()).batch()

    def labels(self) -> Host:
        return numpy.random.default_rng(1).integers(self.classes, size=self.input_shape[: 2 if self.decoder else 1])

    def starts(self, shapes: Iterable[Sequence[int]]) -> Iterator[Host]:
        """A bottleneck's last BatchNorm starts small, or rounding would swamp the gradients of the first layers."""
        shapes = list(map(tuple, shapes))
        # After the 3x3 weight come its scale and shift, the 1x1 weight, and then these two.
        last_norms = {at + step for at, shape in enumerate(shapes) if shape[2:] == (3, 3) for step in (4, 5)}
        for position, values in enumerate(super().starts(shapes)):
            yield values / 16 if position in last_norms else values

    def compared(self, gradients: Sequence[Any]) -> list[Any]:
        return [gradients[position].ravel()[: 2**20] for position in (0, 1, -1)]


@dataclass(frozen=True)
class ManyLengths(Model):
    """A step is a pass over `batches` batches, each of `shortest` to `longest` tokens. `input_shape` is the batch size.

    The network embeds the tokens and gives `width` numbers for each sample. If the batches are `ragged`, it also gets
    each sample's own length. The results are the outputs of the whole pass and the embedding's last gradient.
    """

    batches: int = 1
    shortest: int = 1
    longest: int = 1
    layers: int = 1
    width: int = 256
    heads: int = 4
    ragged: bool = False
    vocabulary: int = 2000

    def inputs(self) -> Iterator[list[Host]]:
        random, (samples,) = numpy.random.default_rng(0), self.input_shape
        for tokens in random.integers(self.shortest, self.longest + 1, self.batches):
            ids, lengths = random.integers(self.vocabulary, size=(samples, tokens)), random.integers(1, tokens, samples)
            lengths[random.integers(samples)] = tokens  # a batch is padded to its longest sample
            yield [ids, lengths] if self.ragged else [ids]

    def entry(
        self,
        on_batch: Callable[..., Any],
        convert: Callable[[Host], Any],
        to_host: Callable[[Any], Host],
        gradients: Callable[[], list[Any]] = list,
    ) -> Entry:
        batches, outputs = [list(map(convert, inputs)) for inputs in self.inputs()], []

        def step() -> None:
            outputs[:] = [on_batch(*inputs) for inputs in batches]

        def results() -> list[Host]:
            return [numpy.concatenate([to_host(x).ravel() for x in group]) for group in (outputs, gradients()) if group]

        return Entry(step, results)


@dataclass(frozen=True)
class WhileLoop:
    """`x = tanh(x * factor + 1)` on `size` values, while a counter in an array is below `iterations`.

    Imperatively, it is Python's own `while`.
    """

    iterations: int
    size: int
    repeats: int = 20


Workload = Model | Training | Expression | Gradient | Matmul | LazyStep | WhileLoop
