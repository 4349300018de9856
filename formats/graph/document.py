"""An exported graph as a JSON file, which is checked throughout when it is read."""

import hashlib
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar

from glueball.formats.graph import values, version_1
from glueball.formats.graph.expressions import Condition
from glueball.formats.graph.functions import CONTROL_FLOW, stored_functions
from glueball.formats.graph.model import MODES, Body, Exported, Input, StoredCall, Weight
from glueball.formats.graph.values import count, decoded, encoded, expression, reject, typed
from glueball.nd.autograd.variables import GRAD_REQS, STYPES
from glueball.nd.files import File, check_format, name_of, parse_json, what_it_is
from glueball.nd.files.limits import prefixing_errors, require_within
from glueball.nd.files.streams import for_reading
from glueball.pyx.formulas import RELATIONS

FORMAT = "glueball-graph"
VERSION = 2
_MOST_RESULTS = 1 << 20  # of all steps
_MOST_DEPTH = 16  # of bodies within bodies

Result = TypeVar("Result")


def checksum(document: dict[str, Any]) -> str:
    """Of the content, so that spacing and the order of keys may change."""
    content = {key: value for key, value in document.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _condition_entries(conditions: tuple[Condition, ...]) -> list[Any]:
    return [[encoded(x.left), x.relation, encoded(x.right), x.line] for x in conditions]


def _step_entry(step: StoredCall) -> dict[str, Any]:
    entry = step._asdict() | {"args": encoded(list(step.args))}
    entry["kwargs"] = {name: encoded(value) for name, value in step.kwargs.items()}
    entry["conditions"] = _condition_entries(step.conditions) or None
    entry["bodies"] = list(map(_body_entry, step.bodies)) or None
    return {key: value for key, value in entry.items() if value is not None}


def _body_entry(body: Body) -> dict[str, Any]:
    entry: dict[str, Any] = {"modes": body.modes} if body.modes else {"arguments": body.arguments}
    entry["conditions"], entry["steps"] = _condition_entries(body.conditions), list(map(_step_entry, body.steps))
    return entry | {"result": encoded(body.result)}


def _laid_out(value: Any, indent: str = "") -> str:
    """One line for each input, parameter and step without bodies."""
    inner = f"{indent} "
    if isinstance(value, dict) and ("steps" in value or "bodies" in value):
        lines, ends = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()], "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        lines, ends = [_laid_out(item, inner) for item in value], "[]"
    else:
        return json.dumps(value, allow_nan=False)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def content_of(graph: Exported) -> dict[str, Any]:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": graph.name,
        "inputs": [x._asdict() | {"dtype": x.dtype.name} for x in graph.inputs],
        "parameters": [x._asdict() | {"dtype": x.dtype.name} for x in graph.parameters],
        "bodies": list(map(_body_entry, graph.bodies)),
        "refusals": dict(graph.refusals),
    }
    return document | {"sha256": checksum(document)}


def as_bytes(graph: Exported) -> bytes:
    text = _laid_out(content_of(graph)).encode() + b"\n"
    try:
        from_bytes(text)
    except ValueError as error:
        hint = ", or keep large constant arrays in parameters" if "header_bytes" in str(error) else ""
        raise ValueError(f"cannot export {graph.name}, since its graph could not be read: {error}{hint}") from None
    return text


def _fields(entry: Any, required: str, optional: str = "") -> list[Any]:
    names = required.split()
    if missing := [name for name in names if name not in typed(entry, dict)]:
        raise ValueError(f"'{missing[0]}' is missing")
    names += optional.split()
    if unknown := [name for name in entry if name not in names]:
        reject(unknown[0], f"one of the keys {', '.join(names)}")
    return [entry.get(name) for name in names]


def _each(kind: str, entries: Any, read: Callable[[Any], Any]) -> tuple[Any, ...]:
    results = []
    with prefixing_errors(f"the list of each {kind}"):
        typed(entries, list)
    for position, entry in enumerate(entries):
        with prefixing_errors(f"{kind} {position}"):
            results.append(read(entry))
    return tuple(results)


def _one_of(value: Any, choices: Any) -> str:
    return str(value) if typed(value, str) in choices else reject(value, f"one of {', '.join(choices)}")


def _input(entry: Any) -> Input:
    name, dtype, shape, *examples = _fields(entry, " ".join(Input._fields))
    declared = tuple(size if size and type(size) is str else count(size) for size in values.sizes_of(shape))
    for example in examples:
        if len(values.sizes_of(example)) != len(declared):
            reject(example, f"an example with {len(declared)} sizes")
    return Input(typed(name, str), values.dtype_named(dtype), declared, *(tuple(map(count, x)) for x in examples))


def _weight(entry: Any) -> Weight:
    paths, name, dtype, shape, grad_req, grad_stype, differentiable, *factors = _fields(entry, " ".join(Weight._fields))
    return Weight(
        tuple(typed(path, str) for path in typed(paths, list) or reject(paths, "at least one path")),
        typed(name, str),
        values.dtype_named(dtype),
        tuple(map(count, values.sizes_of(shape))),
        _one_of(grad_req, GRAD_REQS),
        _one_of(grad_stype, STYPES),
        typed(differentiable, bool),
        *map(values.number, factors),
    )


def _conditions(entries: Any, arrays: int) -> tuple[Condition, ...]:
    def read(entry: Any) -> Condition:
        left, relation, right, line = entry if len(typed(entry, list)) == 4 else reject(entry, "a condition")
        sides = expression(left, arrays), expression(right, arrays)
        return Condition(sides[0], _one_of(relation, RELATIONS), sides[1], typed(line, str))

    return _each("condition", entries, read)


def _check_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], bodies: int) -> None:
    if name in CONTROL_FLOW:
        if kwargs or (bodies, len(args)) != CONTROL_FLOW[name][1:]:
            raise ValueError("{} takes {} bodies and {} arguments".format(name, *CONTROL_FLOW[name][1:]))
        return
    if (function := stored_functions().get(name)) is None:
        raise ValueError(f"{name[:80]!r} is no function that a graph may call; a newer Glueball may have written it")
    if bodies:
        raise ValueError(f"{name} takes no bodies")
    try:
        if not hasattr(getattr(function, "__wrapped__", None), "__wrapped__"):  # that one has further spellings
            inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None


def _step(entry: Any, arrays: int, depth: int) -> StoredCall:
    name, args, kwargs, results, block, line, conditions, bodies, *modes = _fields(
        entry, "function args kwargs results block line", "conditions bodies recording training"
    )
    args = tuple(decoded(typed(args, list), arrays))
    kwargs = {key: decoded(value, arrays) for key, value in typed(kwargs, dict).items()}
    bodies = _each("body", [] if bodies is None else bodies, lambda body: _body(body, arrays, depth + 1))
    _check_call(typed(name, str), args, kwargs, len(bodies))
    conditions = _conditions([] if conditions is None else conditions, arrays + count(results, _MOST_RESULTS))
    flags = [None if mode is None else typed(mode, bool) for mode in modes]
    return StoredCall(name, args, kwargs, results, typed(block, str), typed(line, str), conditions, bodies, *flags)


def _body(entry: Any, given: int, depth: int = 0) -> Body:
    if depth > _MOST_DEPTH:
        raise ValueError(f"bodies are nested more than {_MOST_DEPTH} deep")
    first, conditions, entries, result = _fields(entry, f"{'arguments' if depth else 'modes'} conditions steps result")
    arguments = count(first, _MOST_RESULTS) if depth else 0
    modes = () if depth else _each("mode", first, lambda x: _one_of(x, MODES)) or reject(first, "a mode")
    arrays = given + arguments
    conditions = _conditions(conditions, arrays)

    def read(entry: Any) -> StoredCall:
        nonlocal arrays
        step = _step(entry, arrays, depth)
        arrays = count(arrays + step.results, _MOST_RESULTS)
        return step

    steps = _each("step", entries, read)
    with prefixing_errors("its result"):
        return Body(steps, decoded(result, arrays), conditions, modes, arguments)


def from_content(document: dict[str, Any]) -> Exported:
    if document.get("format") != FORMAT:
        raise ValueError(f"it is JSON, but its 'format' is not '{FORMAT}'; write it with a block's export")
    check_format(document, FORMAT, VERSION)
    if document.get("sha256") != checksum(document):
        raise ValueError("its checksum does not match, so it is damaged or has been edited; export the model again")
    if document["version"] == 1:
        document = version_1.migrated(document)
    _, _, name, inputs, parameters, bodies, refusals, _ = _fields(
        document, "format version name inputs parameters bodies refusals sha256"
    )
    inputs, parameters = _each("input", inputs, _input), _each("parameter", parameters, _weight)
    bodies = _each("body", bodies, lambda entry: _body(entry, len(inputs) + len(parameters)))
    modes = [*(mode for body in bodies for mode in body.modes), *typed(refusals, dict)]
    if sorted(modes) != sorted(MODES) or "predict" in refusals:
        reject(modes, f"a body for predict, and one body or refusal for each of {', '.join(MODES)}")
    for names in ([x.name for x in inputs], [path for x in parameters for path in x.paths]):
        if len(set(names)) < len(names):
            reject(names, "names that differ")
    reasons = {mode: typed(reason, str) for mode, reason in refusals.items()}
    return Exported(typed(name, str), inputs, parameters, bodies, reasons)


def _parsed(text: bytes) -> dict[str, Any]:
    if (encoding := json.detect_encoding(text)) != "utf-8":  # as an editor or a shell on Windows may save it
        text = text.decode(encoding, "replace").encode()
    content: dict[str, Any] = typed(parse_json(text), dict)
    return content


def from_bytes(text: bytes) -> Exported:
    return from_content(_parsed(text))


def looks_like_graph(opening: bytes) -> bool:
    """In any of JSON's encodings."""
    return opening.lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff").startswith(b"{")


def read_json(file: File, interpret: Callable[[dict[str, Any]], Result]) -> Result:
    """What `interpret` makes of the JSON object in a file. Its errors get the file's name."""
    with for_reading(file) as (stream, opening, size), prefixing_errors(f"cannot read {name_of(file)}"):
        if not looks_like_graph(opening):
            raise ValueError(f"it is not a JSON graph: {what_it_is(opening)}")
        require_within("header_bytes", size)
        return interpret(_parsed(stream.read()))
