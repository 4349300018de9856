"""The workloads in NumPy."""

import functools

import numpy

from workloads import Entry, Expression, Matmul


def prepare(workload: Expression | Matmul) -> Entry:
    if isinstance(workload, Expression):
        return workload.entry(functools.partial(workload.function, numpy), workload.operands(), numpy.asarray)
    a, b = workload.operands(lambda values: values)
    out = a @ b  # reused, so that NumPy pays for no page faults
    return Entry(lambda: numpy.matmul(a, b, out=out), lambda: [out])
