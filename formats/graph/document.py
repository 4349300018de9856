"""An exported graph as a JSON file, which is checked throughout when it is read."""

import hashlib
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar

from glueball.formats.graph import values
from glueball.formats.graph.functions import stored_functions
from glueball.formats.graph.model import MODES, Batch, Body, Exported, Input, StoredCall, Weight
from glueball.formats.graph.values import count, decoded, encoded, reject, typed
from glueball.nd.autograd.variables import GRAD_REQS, STYPES
from glueball.nd.files import File, check_format, name_of, parse_json, what_it_is
from glueball.nd.files.limits import prefixing_errors, require_within
from glueball.nd.files.streams import for_reading

FORMAT = "glueball-graph"
VERSION = 1
_MOST_RESULTS = 1 << 20  # of all steps

Result = TypeVar("Result")


def checksum(document: dict[str, Any]) -> str:
    """Of the content, so that spacing and the order of keys may change."""
    content = {key: value for key, value in document.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _step_entry(step: StoredCall) -> dict[str, Any]:
    entry = step._asdict() | {"args": encoded(list(step.args))}
    entry["kwargs"] = {name: encoded(value) for name, value in step.kwargs.items()}
    return {key: value for key, value in entry.items() if value is not None}


def _laid_out(value: Any, indent: str = "") -> str:
    """One line for each input, parameter and step."""
    inner = f"{indent} "
    if isinstance(value, dict) and ("steps" in value or not indent):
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
        "inputs": [{"name": x.name, "dtype": x.dtype.name, "shape": encoded(list(x.shape))} for x in graph.inputs],
        "least_batch": graph.least_batch,
        "parameters": [x._asdict() | {"dtype": x.dtype.name} for x in graph.parameters],
        "bodies": [
            {"modes": body.modes, "steps": list(map(_step_entry, body.steps)), "result": encoded(body.result)}
            for body in graph.bodies
        ],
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


def _size(entry: Any) -> int | Batch | None:
    size = decoded(entry, 0)
    if not isinstance(size, Batch):
        return None if size is None else count(size)
    is_multiple = (size.power, size.offset) == (1, 0) and count(size.scale) > 0
    return Batch(size.scale) if is_multiple else reject(entry, "a multiple of the batch size")


def _input(entry: Any) -> Input:
    name, dtype, shape = _fields(entry, "name dtype shape")
    return Input(typed(name, str), values.dtype_named(dtype), tuple(map(_size, values.sizes_of(shape))))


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


def _step(entry: Any, arrays: int) -> StoredCall:
    name, args, kwargs, results, block, line, *modes = _fields(
        entry, "function args kwargs results block line", "recording training"
    )
    if (function := stored_functions().get(typed(name, str))) is None:
        raise ValueError(f"{name[:80]!r} is no function that a graph may call; a newer Glueball may have written it")
    args = tuple(decoded(typed(args, list), arrays))
    kwargs = {key: decoded(value, arrays) for key, value in typed(kwargs, dict).items()}
    try:
        if not hasattr(getattr(function, "__wrapped__", None), "__wrapped__"):  # that one has further spellings
            inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None
    flags = [None if mode is None else typed(mode, bool) for mode in modes]
    return StoredCall(name, args, kwargs, count(results, _MOST_RESULTS), typed(block, str), typed(line, str), *flags)


def _body(entry: Any, given: int) -> Body:
    modes, entries, result = _fields(entry, "modes steps result")
    arrays = given

    def read(entry: Any) -> StoredCall:
        nonlocal arrays
        step = _step(entry, arrays)
        arrays = given + count(arrays - given + step.results, _MOST_RESULTS)
        return step

    steps = _each("step", entries, read)
    with prefixing_errors("its result"):
        returned = decoded(result, arrays)
    return Body(_each("mode", modes, lambda x: _one_of(x, MODES)) or reject(modes, "a mode"), steps, returned)


def from_content(document: dict[str, Any]) -> Exported:
    if document.get("format") != FORMAT:
        raise ValueError(f"it is JSON, but its 'format' is not '{FORMAT}'; write it with a block's export")
    check_format(document, FORMAT, VERSION)
    _, _, name, inputs, least_batch, parameters, bodies, refusals, digest = _fields(
        document, "format version name inputs least_batch parameters bodies refusals sha256"
    )
    if digest != checksum(document):
        raise ValueError("its checksum does not match, so it is damaged or has been edited; export the model again")
    inputs, parameters = _each("input", inputs, _input), _each("parameter", parameters, _weight)
    bodies = _each("body", bodies, lambda entry: _body(entry, len(inputs) + len(parameters)))
    modes = [*(mode for body in bodies for mode in body.modes), *typed(refusals, dict)]
    if sorted(modes) != sorted(MODES) or "predict" in refusals:
        reject(modes, f"a body for predict, and one body or refusal for each of {', '.join(MODES)}")
    for names in ([x.name for x in inputs], [path for x in parameters for path in x.paths]):
        if len(set(names)) < len(names):
            reject(names, "names that differ")
    reasons = {mode: typed(reason, str) for mode, reason in refusals.items()}
    return Exported(typed(name, str), inputs, parameters, bodies, reasons, count(least_batch))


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
