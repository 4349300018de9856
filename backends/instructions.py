"""The steps of an elementwise program, which the CPU interprets and the GPU compiles."""

from collections.abc import Sequence
from typing import NamedTuple

from glueball.backends.dtypes import DType


class Register(NamedTuple):
    number: int
    dtype: DType


class Instruction(NamedTuple):
    loop: str
    result: Register
    operands: Sequence[Register]
