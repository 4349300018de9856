"""Einstein summation, as diagonals, sums and batched matrix products."""

import functools
import math
import operator
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import DTypeLike

from glueball.backends.dtypes import DType, as_dtype, can_cast, computing, promote
from glueball.backends.shapes import Shape, are_certainly_equal, broadcasts_to
from glueball.nd.core.asarray import as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.creation.matrices import diagonal
from glueball.nd.ops.linalg.matmul import MATMUL
from glueball.nd.ops.primitives.arguments import as_factors
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import fixed, is_certainly

# A label is a position in `_LETTERS` or, for an axis under the ellipsis, its negative position there.
Labels: TypeAlias = tuple[int, ...]
Path: TypeAlias = Sequence[Sequence[int]]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_FOR_FULL_SEARCH = 5


class _Operand(NamedTuple):
    array: ndarray
    labels: Labels

    def arranged(self, *groups: Sequence[int]) -> ndarray:
        """The array with one axis for each group of labels. A label that it lacks has size 1."""
        sizes = dict(zip(self.labels, self.array.shape, strict=True))
        order = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = tuple(math.prod(sizes.get(label, 1) for label in group) for group in groups)
        array = self.array if order == sorted(order) else self.array.transpose(order)
        return array if are_certainly_equal(array.shape, shape) else array.reshape(shape)

    def summed_to(self, kept: Collection[int]) -> "_Operand":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Operand(self.array.sum(axes, self.array.dtype), tuple(x for x in self.labels if x in kept))


def _spelled(sublist: Any) -> str:
    """A list of integers and `...` as subscripts."""
    try:
        items = [item if item is ... else operator.index(item) for item in sublist]
    except TypeError:
        raise TypeError(f"einsum: subscripts must be a string, or lists of integers and ..., not {sublist!r}") from None
    if any(item is not ... and not 0 <= item < len(_LETTERS) for item in items):
        raise ValueError(f"einsum: the subscripts {items} must be from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if item is ... else _LETTERS[item] for item in items)


def _subscripts_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if len(arguments) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    inputs = ",".join(map(_spelled, arguments[1::2]))
    return (f"{inputs}->{_spelled(arguments[-1])}" if len(arguments) % 2 else inputs), arguments[:-1:2]


def _labels(term: str, ellipsis_axes: int) -> Labels:
    before, dots, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"einsum: the subscripts {term!r} may hold only letters and one '...'")
    return (*map(_LETTERS.index, before), *range(-ellipsis_axes if dots else 0, 0), *map(_LETTERS.index, after))


@functools.lru_cache(256)
def _parse(subscripts: str, ranks: Shape) -> tuple[tuple[Labels, ...], Labels]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {subscripts!r} describes {len(terms)} operands, but there are {len(ranks)}")
    inputs = tuple(_labels(term, rank - len(term) + len("...")) for term, rank in zip(terms, ranks, strict=True))
    for position, (term, labels, rank) in enumerate(zip(terms, inputs, ranks, strict=True)):
        if len(labels) != rank:
            raise ValueError(f"einsum: the subscripts {term!r} do not fit operand {position}, which has {rank} axes")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        return inputs, tuple(sorted({label for label in used if label < 0 or used.count(label) == 1}))
    ellipsis_axes = -min([0, *used])
    output = _labels(right, ellipsis_axes)
    if ellipsis_axes and "..." not in right:
        raise ValueError(f"einsum: the output of {subscripts!r} needs a '...' for the axes that the inputs' stands for")
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise ValueError(f"einsum: each output subscript of {subscripts!r} must occur once there, and in some input")
    return inputs, output


def _sizes(subscripts: str, terms: Sequence[_Operand]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            known = sizes.setdefault(label, size)
            if is_certainly(known, "==", 1) or (not broadcasts_to((size,), (known,)) and known == 1):
                known = sizes[label] = size
            if not broadcasts_to((size,), (known,)) or size != array.shape[labels.index(label)]:
                shapes = " and ".join(str(term.array.shape) for term in terms)
                name = "..." if label < 0 else _LETTERS[label]
                raise ValueError(f"einsum: the sizes of {name!r} in {subscripts!r} differ, for shapes {shapes}")
    return sizes


def _only_broadcasts(size: int, known: int) -> bool:
    """In this order, a trace gets no needless condition on whether a size is 1."""
    return not are_certainly_equal((size,), (known,)) and size == 1


def _simplified(term: _Operand, sizes: dict[int, int]) -> _Operand:
    """Without repeated labels, and without the axes that only broadcast."""
    array, labels = term.array, list(term.labels)
    for label in term.labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            array = diagonal(array, 0, first, second)
            labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + [label]
    kept = tuple(
        label for label, size in zip(labels, array.shape, strict=True) if not _only_broadcasts(size, sizes[label])
    )
    return _Operand(array if len(kept) == len(labels) else array.reshape([sizes[label] for label in kept]), kept)


def _contract(a: _Operand, b: _Operand, kept: Sequence[int], sizes: dict[int, int]) -> _Operand:
    """Sums over the labels that are not `kept`, and follows their order where that is free."""
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    remaining = [label for label in dict.fromkeys(kept) if label in a.labels or label in b.labels]
    summed = [label for label in a.labels if label not in remaining]
    if remaining and remaining[-1] not in b.labels:
        a, b = b, a
    batch = [label for label in remaining if label in a.labels and label in b.labels]
    rows, columns = ([label for label in remaining if label not in other.labels] for other in (b, a))
    if not summed or (batch and not rows and not columns):  # matrices this thin would waste the kernel
        axes = [[label] for label in remaining + summed]
        return _Operand(a.arranged(*axes) * b.arranged(*axes), (*remaining, *summed)).summed_to(remaining)
    stack = [[label] for label in batch]
    product = MATMUL(a.arranged(*stack, rows, summed), b.arranged(*stack, summed, columns))
    labels = (*batch, *rows, *columns)
    return _Operand(product.reshape([sizes[label] for label in labels]), labels)


@functools.lru_cache(256)
def _search(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...], output: Labels, is_thorough: bool) -> Path:
    numbers = {label: number for number, label in enumerate(sorted({x for labels in inputs for x in labels}))}
    arguments: list[Any] = []
    for labels, shape in zip(inputs, shapes, strict=True):
        arguments += [numpy.broadcast_to(0, shape), [numbers[label] for label in labels]]
    # Under its usual limit on memory, NumPy would leave some operands to one nested loop.
    method = ("optimal" if is_thorough else "greedy", 2**62)
    return numpy.einsum_path(*arguments, [numbers[label] for label in output], optimize=method)[0][1:]


def _path(terms: Sequence[_Operand], output: Labels, optimize: Any) -> Path:
    """Each step lists the positions of the terms that it takes; their product goes to the end."""
    count = len(terms)
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        for step in optimize[1:]:
            is_valid = 0 < len(step) == len(set(step) & set(range(count)))
            count = count - len(step) + 1 if is_valid else 0
        if count != 1:
            raise ValueError(f"einsum: the path {optimize} does not reduce {len(terms)} operands to one")
        return optimize[1:]
    if optimize not in (None, False, True, "greedy", "optimal"):
        raise ValueError(f"einsum: optimize must be a bool, 'greedy', 'optimal' or a path, not {optimize!r}")
    if count <= 2:
        return [range(count)]
    is_thorough = optimize == "optimal" or count <= _MOST_FOR_FULL_SEARCH
    return _search(tuple(x.labels for x in terms), tuple(fixed(x.array.shape) for x in terms), output, is_thorough)


def _evaluate(subscripts: str, dtype: DType, optimize: Any, *arrays: ndarray) -> ndarray:
    inputs, output = _parse(subscripts, tuple(x.ndim for x in arrays))
    terms = [_Operand(x.astype(dtype, copy=False), labels) for x, labels in zip(arrays, inputs, strict=True)]
    sizes = _sizes(subscripts, terms)
    terms = [_simplified(term, sizes) for term in terms]
    path = _path(terms, output, optimize)
    if len(terms) == 1 and len(terms[0].labels) == len(output):
        return terms[0].array.transpose([terms[0].labels.index(label) for label in output])
    terms = [_Operand(x.astype(computing(dtype), copy=False), labels) for x, labels in terms]
    for step in path:
        total, *factors = [terms.pop(position) for position in sorted(step, reverse=True)]
        while factors:
            factor = factors.pop()
            later = [label for term in terms + factors for label in term.labels]
            total = _contract(factor, total, [*output, *later], sizes)
        terms.append(total)
    result = terms[0].summed_to(output).arranged(*([label] for label in output))
    return result.astype(dtype, copy=not result._contiguous)


@operation
def einsum(
    *operands: Any,
    out: ndarray | None = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: str = "safe",
    optimize: bool | str | Sequence[Any] = False,
) -> ndarray:
    """Sums of products, written `einsum("ij,jk->ik", a, b)` or `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    Operands are always multiplied in pairs, in an order chosen for its cost. `optimize` may ask for the 'optimal'
    one, or be a path from `numpy.einsum_path`. One operand with nothing to sum gives a view.
    """
    if order not in ("K", "C"):
        raise NotImplementedError(f"einsum: only order='C' or 'K' is supported, not {order!r}")
    subscripts, given = _subscripts_and_operands(operands)
    arrays = as_factors("einsum", *given) if dtype is None else as_arrays(*given)
    if dtype is None and len(arrays) > 1:
        arrays = list(narrowed(*arrays))
    is_weak = [x.__class__ in (int, float, complex) for x in given]
    wanted = as_dtype(dtype, promote(type(x) if w else y.dtype for x, y, w in zip(given, arrays, is_weak, strict=True)))
    for x, weak in zip(arrays, is_weak, strict=True):
        is_checked = not weak and (dtype is not None or casting in ("no", "equiv"))
        if is_checked and not can_cast(x.dtype, wanted, casting):
            raise TypeError(f"einsum: casting={casting!r} does not allow {x.dtype} to become {wanted}")
    if dtype is None and isinstance(out, ndarray):
        wanted = promote([wanted, out.dtype])
    return compute_into(out, functools.partial(_evaluate, subscripts, wanted, optimize), *arrays, broadcasts=False)
