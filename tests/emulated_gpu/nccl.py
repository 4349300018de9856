"""NCCL's sum between emulated GPUs, carried by MPI."""

import ctypes

import numpy

from emulated_gpu import memory, runtime

NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 7, 8
sums = []


def get_unique_id():
    return bytes(range(128))


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._communicator, self._device = MPI.COMM_WORLD.Dup(), memory.current_device()
        assert (ndev, commId, rank) == (self._communicator.size, get_unique_id(), self._communicator.rank)
        assert len(set(self._communicator.allgather(self._device))) == ndev, "two ranks share a GPU"

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        runtime.require_ordered(stream)
        assert (op, memory.current_device()) == (NCCL_SUM, self._device)
        runtime.wait()
        kind = {NCCL_FLOAT32: ctypes.c_float, NCCL_FLOAT64: ctypes.c_double}[datatype] * count
        source, target = (
            numpy.ctypeslib.as_array(kind.from_address(memory.on_host(address, ctypes.sizeof(kind))))
            for address in (sendbuf, recvbuf)
        )
        self._communicator.Allreduce(source.copy(), target)
        sums.append(count)
