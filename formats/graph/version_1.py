"""Rewrites a file of version 1, whose only free size was the batch. The reader checks the result."""

from typing import Any

from glueball.formats.graph.values import MOST_NESTING, count, number, reject, sizes_of, typed

_EXAMPLE_BATCH, _EXAMPLE_ENTRIES = 1021, 103
_POWERS = (1, 2, -1, -2, 0.5, -0.5)


def _formula(function: str, *operands: Any) -> Any:
    return {"formula": [function, *operands]}


def _of_batch(value: Any, batch: Any) -> Any:
    """`scale * batch**power + offset`, with the roundings that it had."""
    match value:
        case [scale, power, offset] if number(power) in _POWERS:
            raised = {1: batch, 2: _formula("*", batch, batch)}.get(abs(power), _formula("**", batch, 0.5))
            return _formula("+", _formula("/" if power < 0 else "*", number(scale), raised), number(offset))
    reject(value, "an argument")


def _rewritten(value: Any, batch: Any, depth: int = 0) -> Any:
    if depth > 4 * MOST_NESTING or not isinstance(value, dict | list):  # the reader refuses the one that is too deep
        return value
    if isinstance(value, list):
        return [_rewritten(item, batch, depth + 1) for item in value]
    if list(value) == ["batch"]:
        return _of_batch(value["batch"], batch)
    return {key: _rewritten(item, batch, depth + 1) for key, item in value.items()}


def _multiple(size: dict[str, Any]) -> int:
    match size:
        case {"batch": [scale, 1, 0]} if count(scale, 2**32):
            return int(scale)
    reject(size, "a multiple of the batch size")


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    inputs, conditions = [], []
    batch: Any = 0
    for position, entry in enumerate(typed(document.get("inputs"), list)):
        shape, example = [], []
        for axis, size in enumerate(sizes_of(typed(entry, dict).get("shape"))):
            own_name, own = f"{entry.get('name')}_{axis}", {"size": [position, axis]}
            if not isinstance(size, dict):
                shape.append(own_name if size is None else count(size))
                example.append(_EXAMPLE_ENTRIES if size is None else size)
                continue
            scale = _multiple(size)
            shape.append("batch" if scale == 1 else own_name)
            example.append(scale * _EXAMPLE_BATCH)
            batch = batch or (own if scale == 1 else _formula("//", own, scale))
            if batch is not own:
                conditions.append([own, "==", _formula("*", scale, batch), ""])
        inputs.append(entry | {"shape": shape, "example": example, "other_example": example})
    if least := count(document.get("least_batch")):
        conditions.append([batch, ">=", least, ""])
    bodies = [
        _rewritten(typed(body, dict), batch) | {"conditions": conditions}
        for body in typed(document.get("bodies"), list)
    ]
    kept = {key: value for key, value in document.items() if key != "least_batch"}
    return kept | {"inputs": inputs, "bodies": bodies}
