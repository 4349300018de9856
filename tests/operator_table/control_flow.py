"""Branches and loops have tests of their own, in tests/graph."""

from glueball import npx

TESTED_ELSEWHERE = [npx.cond, npx.foreach, npx.while_loop]
# The operators that stand for them in a graph.
CONTROL_OPERATORS = {"if", "loop", "loop_gradient", "is_given", "borrow_keys", "return_keys", "next_key"}
