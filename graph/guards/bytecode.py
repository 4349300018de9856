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
_SEARCHING = frozenset(["collect_params", "apply", "setattr"])
_UNACCOUNTED = _LEADING_OUT | _SEARCHING
_MUTATING = frozenset(
    ["append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear", "update", "setdefault"]
)
# Glueball's scopes, which swallow no error.
_SCOPES = frozenset(["record", "pause", "train_mode", "predict_mode", "name_scope", "cpu", "gpu"])
# Python catches these by itself, to end a loop or to look for an attribute elsewhere.
_CAUGHT_BY_PYTHON = frozenset(["StopIteration", "IndexError", "AttributeError"])
_TESTING, _PROBING = ("isinstance", "issubclass", "super"), ("getattr", "hasattr")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


class Facts(NamedTuple):
    """Of a code object and those nested in it."""

    chains: frozenset[tuple[str, ...]]  # each a global, and the attributes that are taken straight from it
    tested: frozenset[tuple[str, ...]]  # those that only go to `isinstance` or `super`, which call no class
    builtins: frozenset[str]  # the globals that are taken for Python's own, and are in no chain
    attributes: frozenset[str]
    optional: frozenset[str]  # the attributes that it stores or asks for, and which therefore need not exist
    obstacle: str | None  # something that it does which the two above do not account for
    sets_attributes: bool
    mutates: bool  # whether it may change a container
    formats: bool
    compares_identity: bool
    takes_types: bool  # whether it may call `type` on anything but `self`
    may_identify_sizes: bool  # with `is`, which in Python is true of equal small numbers


@functools.lru_cache(4096)
def facts_of(code: types.CodeType) -> Facts:
    steps = list(_without_raising(code))
    inner = [facts_of(step.argval) for step in steps if isinstance(step.argval, types.CodeType)]
    operations, attributes = {step.opname for step in steps}, {step.argval for step in steps if _is_attribute(step)}
    builtins, tested, probed = _simple_calls(steps)
    chains = dict(_chains(steps))
    stored = {step.argval for step in steps if step.opname in ("STORE_ATTR", "DELETE_ATTR")}
    attributes |= probed | ({"get"} if "MATCH_KEYS" in operations else set())
    obstacles = [*_obstacles(code, steps), *(each.obstacle for each in inner)]
    sets = bool(operations & {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL"})
    mutates = bool(operations & {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"} or attributes & _MUTATING)
    on_variables = [b for a, b in itertools.pairwise(steps) if a.opname not in _CONSTANTS]
    formats = "format" in attributes or any(
        step.opname.startswith("FORMAT") or step.argrepr in ("%", "%=") for step in on_variables
    )
    compares = any(step.opname == "IS_OP" for step in on_variables)
    return Facts(
        frozenset(chains[x] for x in chains.keys() - tested - builtins).union(*(each.chains for each in inner)),
        frozenset(chains[x] for x in tested).union(*(each.tested for each in inner)),
        frozenset(steps[x].argval for x in builtins).union(*(each.builtins for each in inner)),
        frozenset(attributes).union(*(each.attributes for each in inner)),
        frozenset(stored | probed).union(*(each.optional for each in inner)),
        next(filter(None, obstacles), None),
        sets or any(each.sets_attributes for each in inner),
        mutates or any(each.mutates for each in inner),
        formats or any(each.formats for each in inner),
        compares or any(each.compares_identity for each in inner),
        _takes_types(steps) or any(each.takes_types for each in inner),
        _may_identify_sizes(code, steps) or any(each.may_identify_sizes for each in inner),
    )


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> frozenset[str]:
    """Every global and attribute that it mentions."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*nested)


def is_of_dataclass(code: types.CodeType) -> bool:
    """Generated methods set only their fields, and use the class only to compare or name it."""
    return code.co_qualname.startswith("__create_fn__.")


def _catches_errors(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    handlers = [b.opname for a, b in itertools.pairwise(steps) if a.opname == "PUSH_EXC_INFO"]
    # Each `with` can swallow an error, and so can a `finally` that returns.
    swallowing = sum(a.opname == "POP_EXCEPT" and b.opname != "RERAISE" for a, b in itertools.pairwise(steps))
    has_except = "POP_TOP" in handlers or any(step.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH") for step in steps)
    scopes = sum(step.opcode in dis.hasname and step.argval in _SCOPES for step in steps)
    return has_except or swallowing > min(handlers.count("WITH_EXCEPT_START"), scopes)


def _without_raising(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Leaves out straight runs that end in `raise`: a call that has returned, and caught nothing, ran none."""
    run: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.is_jump_target:
            yield from run
            run = []
        if step.opname == "RAISE_VARARGS":
            yield from run if any(x.opname == "LOAD_GLOBAL" and x.argval in _CAUGHT_BY_PYTHON for x in run) else ()
            run = []
        elif step.opname != "EXTENDED_ARG":
            run.append(step)
        if step.opcode in _JUMPS or step.opname.startswith(("RETURN", "YIELD", "RERAISE")):
            yield from run
            run = []
    yield from run


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname.endswith(("_ATTR", "LOAD_METHOD"))


def _chains(steps: Sequence[dis.Instruction]) -> Iterator[tuple[int, tuple[str, ...]]]:
    for position, step in enumerate(steps):
        if step.opname.endswith("_GLOBAL"):
            following = itertools.takewhile(_is_attribute, itertools.islice(steps, position + 1, None))
            yield position, (step.argval, *(each.argval for each in following if each.opname.startswith("LOAD")))


def _simple_calls(steps: Sequence[dis.Instruction]) -> tuple[set[int], set[int], set[str]]:
    """Finds calls such as `isinstance(x, Layer)` and `hasattr(self, "bias")`, whose arguments are only loaded.

    It gives the positions of those functions and of the globals that they test, and the attributes asked for.
    """
    builtins, tested, probed = set[int](), set[int](), set[str]()
    for position, step in enumerate(steps):
        if step.opname != "LOAD_GLOBAL" or step.argval not in (*_TESTING, *_PROBING):
            continue
        loads = list(itertools.takewhile(_only_loads, itertools.islice(steps, position + 1, None)))
        end = steps[position + 1 + len(loads)].opname if position + 1 + len(loads) < len(steps) else ""
        if end != "LOAD_SUPER_ATTR" and not (end in ("PRECALL", "CALL") and _pushed_by(step) == 2):
            continue
        if step.argval in _TESTING:
            tested.update(at for at, load in enumerate(loads, position + 1) if load.opname == "LOAD_GLOBAL")
            builtins.add(position)
        elif (name := _second_if_constant(loads)) and not name.startswith("__") and name not in _UNACCOUNTED:
            probed.add(name)
            builtins.add(position)
    return builtins, tested, probed


def _takes_types(steps: Sequence[dis.Instruction]) -> bool:
    for position, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "type":
            following = steps[position + 1 : position + 3]
            is_on_self = following[0].opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and following[0].argval == "self"
            if not (is_on_self and _pushed_by(step) == 2 and following[1].opname in ("PRECALL", "CALL")):
                return True
    return False


def _may_identify_sizes(code: types.CodeType, steps: Sequence[dis.Instruction]) -> bool:
    """Not by `x is None`, `mode is Mode.FAST`, or `key is query` on two arguments."""
    stored = {step.argval for step in steps if step.opname.startswith("STORE")}
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - stored
    reads_sizes = not names_in(code).isdisjoint(["len", "shape", "size"])
    for position in (at for at, step in enumerate(steps) if step.opname == "IS_OP"):
        operands = steps[position - 2 : position]
        are_arguments = all(x.opname.startswith("LOAD_FAST") and x.argval in arguments for x in operands)
        right = next(itertools.dropwhile(_is_attribute, reversed(steps[:position])))
        if right.opname in _CONSTANTS:
            if type(right.argval) is int:
                return True
        elif reads_sizes and right.opname != "LOAD_GLOBAL" and not are_arguments:
            return True
    return False


def _pushed_by(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg)


def _only_loads(step: dis.Instruction) -> bool:
    """Not a function to be called, with which Python pushes one more item, and not where another branch joins."""
    if step.is_jump_target or step.opname == "LOAD_ATTR":
        return not step.is_jump_target and _pushed_by(step) == 0
    is_load = step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", *_CONSTANTS))
    return step.opname == "BUILD_TUPLE" or (is_load and _pushed_by(step) == 1)


def _second_if_constant(loads: Sequence[dis.Instruction]) -> str | None:
    starts = [at for at, step in enumerate(loads) if step.opname != "LOAD_ATTR"] + [len(loads)]
    if len(starts) < 3 or starts[2] != starts[1] + 1 or any(step.opname == "BUILD_TUPLE" for step in loads):
        return None
    second = loads[starts[1]]
    return second.argval if second.opname == "LOAD_CONST" and isinstance(second.argval, str) else None


def _obstacles(code: types.CodeType, steps: Sequence[dis.Instruction]) -> Iterator[str]:
    if code.co_name == "__exit__" or (code.co_exceptiontable and _catches_errors(code)):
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
        return attribute in _HARMLESS or is_of_dataclass(code)
    return attribute not in _UNACCOUNTED
