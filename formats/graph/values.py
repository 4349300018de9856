"""Arguments as JSON. What JSON lacks is an object with one key, which names its kind."""

import base64
import math
import reprlib
from typing import Any, NoReturn, TypeVar

import numpy

from glueball.backends.dtypes import DType, as_dtype
from glueball.formats.graph.expressions import ARITIES, Expression, Formula, SizeOf, is_whole
from glueball.formats.graph.model import Elements, Host, Progression, Range, Ref, Scalar, Slice
from glueball.pyx.dtypes import DTYPE_NAMES

Kind = TypeVar("Kind")

MOST_NESTING = 32
_MOST_AXES = 64
_JSON_WORDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_NUMBER = int | float | complex | SizeOf | Formula
_MOST_OPERANDS = 1000  # in one formula, which bounds its integers too
_TAGS: dict[type, str] = {
    tuple: "tuple",
    Slice: "slice",
    Range: "range",
    Scalar: "scalar",
    Progression: "progression",
    Elements: "elements",
}


def encoded(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if value is ...:
        return {"ellipsis": None}
    if isinstance(value, complex):
        return {"complex": [encoded(value.real), encoded(value.imag)]}
    if isinstance(value, Ref):
        return {"array": value.number}
    if isinstance(value, SizeOf):
        return {"size": [value.array, value.axis]}
    if isinstance(value, Formula):
        return {"formula": [value.function, *map(encoded, value.operands)]}
    if isinstance(value, numpy.dtype):
        return {"dtype": value.name}
    if isinstance(value, Host):
        data = value.made().astype(value.dtype.newbyteorder("<")).tobytes()
        return {"constant": [value.dtype.name, list(value.shape), base64.b64encode(data).decode()]}
    if isinstance(value, dict):
        return {"dict": [[key, encoded(item)] for key, item in value.items()]}
    parts = [encoded(part) for part in value]
    return parts if isinstance(value, list) else {_TAGS[type(value)]: parts}


def reject(value: Any, wanted: str) -> NoReturn:
    raise ValueError(f"expected {wanted}, not {reprlib.repr(value)[:80]}")


def typed(value: Any, kind: type[Kind]) -> Kind:
    if type(value) is not kind:
        reject(value, _JSON_WORDS[kind])
    return value


def count(value: Any, most: int = 2**63 - 1) -> int:
    if type(value) is not int or not 0 <= value <= most:
        reject(value, f"a whole number from 0 to {most}")
    return value


def number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < (2**63 if type(value) is int else math.inf):
        reject(value, "a finite number")
    result: float = value
    return result


def dtype_named(name: Any) -> DType:
    return as_dtype(name) if typed(name, str) in DTYPE_NAMES else reject(name, f"one of {', '.join(DTYPE_NAMES)}")


def sizes_of(value: Any) -> list[Any]:
    return list(value) if len(typed(value, list)) <= _MOST_AXES else reject(value, f"at most {_MOST_AXES} sizes")


def _constant(dtype_name: Any, shape: Any, text: Any) -> Host:
    dtype, sizes = dtype_named(dtype_name), tuple(map(count, sizes_of(shape)))
    data = base64.b64decode(typed(text, str), validate=True)
    if len(data) != math.prod(sizes) * dtype.itemsize:
        raise ValueError(f"a constant of {dtype} and shape {sizes} has {len(data)} bytes")
    values = numpy.frombuffer(data, numpy.uint8 if dtype.kind == "b" else dtype.newbyteorder("<"))
    return Host.of(values.astype(dtype).reshape(sizes))


def expression(value: Any, arrays: int, depth: int = 0) -> Expression:
    operands = 0

    def read(value: Any, depth: int) -> Expression:
        nonlocal operands
        if depth > MOST_NESTING or (operands := operands + 1) > _MOST_OPERANDS:
            raise ValueError(f"a formula is nested more than {MOST_NESTING} deep, or has over {_MOST_OPERANDS} parts")
        if not isinstance(value, dict):
            return number(value)
        match next(iter(value.items())) if len(value) == 1 else None:
            case "size", [array, axis]:
                return SizeOf(_earlier(array, arrays), count(axis, _MOST_AXES - 1))
            case "formula", [str(name), *rest] if name in ARITIES and len(rest) == (ARITIES[name] or max(len(rest), 2)):
                return Formula(name, tuple(read(operand, depth + 1) for operand in rest))
        reject(value, "a number, a size or a formula")

    return read(value, depth)


def _earlier(position: Any, arrays: int) -> int:
    return int(position) if count(position) < arrays else reject(position, f"one of {arrays} earlier arrays")


def decoded(value: Any, arrays: int, depth: int = 0) -> Any:
    """The inverse of `encoded`, where only that many `arrays` exist so far. Raises ValueError."""
    if depth > MOST_NESTING:
        raise ValueError(f"a value is nested more than {MOST_NESTING} deep")

    def each(items: list[Any]) -> list[Any]:
        return [decoded(item, arrays, depth + 1) for item in items]

    if isinstance(value, list):
        return each(value)
    if not isinstance(value, dict):
        return value
    match next(iter(value.items())) if len(value) == 1 else None:
        case "array", position:
            return Ref(_earlier(position, arrays))
        case "tuple", [*items]:
            return tuple(each(items))
        case "dict", [*pairs] if all(type(x) is list and len(x) == 2 and type(x[0]) in (str, int) for x in pairs):
            return dict(each(pairs))
        case "slice", [_, _, _] as bounds:
            return Slice(*each(bounds))
        case "range", [_, _, _] as bounds if all(map(is_whole, parts := each(bounds))):
            return Range(*parts)
        case "ellipsis", None:
            return ...
        case "float", "inf" | "-inf" | "nan" as text:
            return float(text)
        case "complex", [_, _] as pair if all(type(part) is float for part in each(pair)):
            return complex(*each(pair))
        case "dtype", name:
            return dtype_named(name)
        case "size" | "formula", _:
            return expression(value, arrays, depth)
        case "constant", [name, shape, text]:
            return _constant(name, shape, text)
        case "scalar", [_, _] as pair:
            dtype, content = each(pair)
            if isinstance(dtype, numpy.dtype) and isinstance(content, _NUMBER):
                return Scalar(dtype, content)
        case "elements", [_, _, [*_]] as fields:
            dtype, shape, items = each(fields)
            is_sized = type(shape) is tuple and math.prod(map(count, shape)) == len(items)
            if isinstance(dtype, numpy.dtype) and is_sized and all(isinstance(x, _NUMBER) for x in items):
                return Elements(dtype, shape, items)
        case "progression", [_, _, _, _] as fields:
            dtype, shape, *counting = each(fields)
            if isinstance(dtype, numpy.dtype) and type(shape) is tuple and all(map(is_whole, (*shape, *counting))):
                return Progression(dtype, shape, *counting)
    reject(value, "an argument")
