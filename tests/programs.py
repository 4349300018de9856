"""Random indices and programs that run alike on Glueball's arrays and on NumPy's."""

import math
import warnings

import numpy


def random_slice(rng, length):
    bounds = [None if rng.random() < 0.55 else rng.randint(-length - 1, length + 1) for _ in range(2)]
    return slice(*bounds, rng.choice([None, None, 1, 2, -1, -2, 3]))


def random_index(rng, shape):
    items = [rng.randrange(-n, n) if n and rng.random() < 0.3 else random_slice(rng, n) for n in shape]
    start = rng.randint(0, len(items))
    if rng.random() < 0.3:
        items[start : rng.randint(start, len(items))] = [Ellipsis]
    elif rng.random() < 0.5:
        del items[start:]
    while rng.random() < 0.15:
        items.insert(rng.randint(0, len(items)), None)
    return items[0] if len(items) == 1 and rng.random() < 0.5 else tuple(items)


def _index_array(rng, length, shape):
    """In one of the forms that an index array can have."""
    shape = [rng.choice([n, n, 1]) for n in shape[rng.randint(0, len(shape)) if rng.random() < 0.3 else 0 :]]
    values = numpy.array([rng.randrange(-length, length) for _ in range(math.prod(shape))], int).reshape(shape)
    match rng.randrange(6):
        case 0 if values.size and shape:
            return values.tolist()
        case 1 if len(shape) == 1 and values.size:
            return tuple(values.tolist()) if shape[0] > length else range(shape[0])
        case 2:
            return (values % length).astype(rng.choice(["uint8", "uint64"]))
    return numpy.array(values.astype(rng.choice(["int8", "int32", "int64"])))


def _mask(rng, shape, count):
    values = numpy.zeros(shape, bool)
    values.flat[rng.sample(range(values.size), rng.randint(0, values.size) if count is None else count)] = True
    return values.tolist() if values.size and rng.random() < 0.2 else values


def random_advanced_index(rng, shape):
    """A tuple with index arrays and masks among basic entries. It always fits the shape."""
    while True:
        common = [rng.choice([0, 1, 2, 2, 3, 3]) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        items, axis, is_lone_mask = [], 0, rng.random() < 0.3
        while axis < len(shape) and (not items or rng.random() < 0.85):
            length, kind, covered = shape[axis], rng.random(), 1
            if kind < (0.5 if is_lone_mask else 0.15):
                covered = rng.randint(1, len(shape) - axis)
                part = shape[axis : axis + covered]
                items.append(_mask(rng, part, None if is_lone_mask else min([*common[-1:], math.prod(part)])))
            elif kind < 0.55 and length:
                items.append(_index_array(rng, length, common))
            elif kind < 0.7 and length:
                items.append(rng.randrange(-length, length))
            elif kind < 0.8 and not any(item is Ellipsis for item in items):
                covered = rng.randint(0, len(shape) - axis)
                items.append(Ellipsis)
            else:
                items.append(random_slice(rng, length))
            axis += covered
        while rng.random() < 0.2 or not items:
            items.insert(rng.randint(0, len(items)), rng.choice([None, None, True, True, False, numpy.array(True)]))
        has_empty_mask = any(isinstance(x, numpy.ndarray) and x.dtype == bool and not x.size for x in items)
        if has_empty_mask and axis < len(shape) and any(item is Ellipsis for item in items):
            continue  # the mask lands on other axes, and NumPy does not check the shape of an empty one
        try:
            with warnings.catch_warnings(action="error"):
                numpy.zeros(shape)[tuple(items)]
        except (IndexError, DeprecationWarning):
            continue
        if any(isinstance(item, numpy.ndarray | list | tuple | range | bool) for item in items):
            return tuple(items)


def converted(key, convert):
    """The key with each NumPy array in it converted."""
    return tuple(convert(item) if isinstance(item, numpy.ndarray) else item for item in key)


def random_reshape(rng, shape):
    size, lengths = math.prod(shape), []
    for _ in range(rng.randint(0, 2)):
        lengths.append(rng.choice([n for n in range(1, 7) if size % n == 0]))
        size //= lengths[-1]
    return tuple(rng.sample([*lengths, size], len(lengths) + 1))


def random_view(rng, x):
    """An element picked by integers is a copy, and so is a reshape that the strides do not allow."""
    kind = rng.random()
    if kind < 0.5:
        picked = x[random_index(rng, x.shape)]
        return numpy.array(picked) if isinstance(picked, numpy.generic) else picked
    if kind < 0.75:
        return x.transpose(tuple(rng.sample(range(x.ndim), x.ndim)))
    return x.reshape(random_reshape(rng, x.shape))


def fitting(rng, pool, shape):
    """One of the arrays, or a part or the sum of one, that broadcasts to `shape`."""
    for x in rng.sample(pool, len(pool)):
        if x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1], strict=False)):
            return x
        if x.ndim == len(shape) and all(n >= m for n, m in zip(x.shape, shape, strict=True)):
            return x[tuple(slice(n - m, None) for n, m in zip(x.shape, shape, strict=True))]
    return rng.choice(pool).sum()


def any_index(rng, shape):
    return random_advanced_index(rng, shape) if rng.random() < 0.35 else random_index(rng, shape)
