"""The table from ONNX's operators to the functions that compute them.

A function takes the node's inputs in order and its attributes by name, so one parameter serves a setting that was an
attribute in old opsets and is an input now. Its signature says what is supported: loading refuses an attribute that it
lacks, and a value outside a `Literal`. It may also ask for the node's `opset` and its number of `outputs`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# An input that is given as a flat list of Python's numbers, and not as an array.
Numbers: TypeAlias = list[Any]


class Rule(NamedTuple):
    function: Callable[..., Any]
    takes_known: bool  # whether its inputs come as they are, even if they are on the host


RULES: dict[str, Rule] = {}
# Tried first if all inputs are on the host. They give None to leave the work to arrays.
HOST_RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str, takes_known: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, takes_known)))
        return function

    return register


def rules(**functions: Callable[..., Any]) -> None:
    RULES.update({name: Rule(function, False) for name, function in functions.items()})


@functools.cache
def signature_of(operator: str) -> inspect.Signature:
    return inspect.signature(RULES[operator].function)


@functools.cache
def settings_of(operator: str) -> frozenset[int]:
    """The positions of the inputs that are `Numbers`."""
    parameters = signature_of(operator).parameters.values()
    return frozenset(i for i, each in enumerate(parameters) if each.annotation in (Numbers, Numbers | None))
