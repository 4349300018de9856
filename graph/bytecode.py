"""What a function's bytecode can do to anything but its own locals."""

import dis
import functools
import itertools
import string
import types
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Special attributes that show no more than a call or an operator would.
_HARMLESS = frozenset(
    f"__{name}__"
    for name in [
        "init",
        "post_init",
        "class",
        "name",
        "qualname",
        "call",
        "len",
        "iter",
        "getitem",
        "contains",
        "enter",
        "exit",
    ]
)
# Plain attributes of built-in objects that lead to frames, files, raw memory or attributes that no code names.
_LEADING_OUT = frozenset(["gi_frame", "cr_frame", "ag_frame", "tofile", "dump", "ctypes", "format", "format_map"])
# Methods of blocks that search all their attributes.
_SEARCHING = frozenset(["collect_params", "apply"])
_MUTATING = frozenset(
    ["append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear", "update", "setdefault"]
)
# Glueball's scopes, which swallow no error.
_SCOPES = frozenset(["record", "pause", "train_mode", "predict_mode", "name_scope", "cpu", "gpu"])
_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


class Facts(NamedTuple):
    """Of a code object and those nested in it."""

    chains: frozenset[tuple[str, ...]]  # each a global, and the attributes that are taken straight from it
    attributes: frozenset[str]
    obstacle: str | None  # something that it does which the two above do not account for
    sets_attributes: bool
    mutates: bool  # whether it may change a container
    formats: bool
    compares_identity: bool


@functools.lru_cache(4096)
def facts_of(code: types.CodeType) -> Facts:
    steps = list(_without_raising(code))
    inner = [facts_of(step.argval) for step in steps if isinstance(step.argval, types.CodeType)]
    operations, attributes = {step.opname for step in steps}, {step.argval for step in steps if _is_attribute(step)}
    obstacles = [*_obstacles(code, steps), *(each.obstacle for each in inner)]
    sets = bool(operations & {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL"})
    mutates = bool(operations & {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"} or attributes & _MUTATING)
    formats = any(step.opname.startswith("FORMAT") or step.argrepr in ("%", "%=", "format") for step in steps)
    compares = any(b.opname == "IS_OP" and a.opname != "LOAD_CONST" for a, b in itertools.pairwise(steps))
    return Facts(
        frozenset(_chains(steps)).union(*(each.chains for each in inner)),
        frozenset(attributes).union(*(each.attributes for each in inner)),
        next(filter(None, obstacles), None),
        sets or any(each.sets_attributes for each in inner),
        mutates or any(each.mutates for each in inner),
        formats or any(each.formats for each in inner),
        compares or any(each.compares_identity for each in inner),
    )


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> frozenset[str]:
    """Every global and attribute that it mentions."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*nested)


@functools.lru_cache(4096)
def catches_errors(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    handlers = [b.opname for a, b in itertools.pairwise(steps) if a.opname == "PUSH_EXC_INFO"]
    has_except = "POP_TOP" in handlers or any(step.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH") for step in steps)
    scopes = sum(step.opcode in dis.hasname and step.argval in _SCOPES for step in steps)
    return has_except or handlers.count("WITH_EXCEPT_START") > scopes


def _without_raising(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Leaves out straight runs that end in `raise`: a call that has returned, and caught nothing, ran none."""
    run: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.is_jump_target:
            yield from run
            run = []
        if step.opname == "RAISE_VARARGS":
            run = []
        elif step.opname != "EXTENDED_ARG":
            run.append(step)
        if step.opcode in _JUMPS or step.opname.startswith(("RETURN", "YIELD", "RERAISE")):
            yield from run
            run = []
    yield from run


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname.endswith(("_ATTR", "LOAD_METHOD"))


def _chains(steps: Sequence[dis.Instruction]) -> Iterator[tuple[str, ...]]:
    for position, step in enumerate(steps):
        if step.opname.endswith("_GLOBAL"):
            following = itertools.takewhile(_is_attribute, itertools.islice(steps, position + 1, None))
            yield step.argval, *(each.argval for each in following if each.opname.startswith("LOAD"))


def _obstacles(code: types.CodeType, steps: Sequence[dis.Instruction]) -> Iterator[str]:
    if code.co_exceptiontable and catches_errors(code):
        yield "may catch an error"
    for before, step in itertools.pairwise(steps):
        if _is_attribute(step):
            if not _is_accounted_for(step.argval, before, code):
                yield f"uses the attribute {step.argval}"
        elif step.opname in ("LOAD_BUILD_CLASS", "MATCH_CLASS"):
            yield "defines or matches a class"
        elif step.opcode in dis.hasname and not step.opname.endswith("_GLOBAL"):
            yield f"imports {step.argval}"


def _is_accounted_for(attribute: str, before: dis.Instruction, code: types.CodeType) -> bool:
    if attribute == "format" and before.opname == "LOAD_CONST" and isinstance(before.argval, str):
        return not any(
            "." in f"{field}" or "{" in f"{spec}" for _, field, spec, _ in string.Formatter().parse(before.argval)
        )
    if attribute.startswith("__") and not attribute.startswith("__glueball_"):
        return attribute in _HARMLESS or (attribute, code.co_name) == ("__setattr__", "__init__")  # a frozen dataclass
    return attribute not in _LEADING_OUT | _SEARCHING
