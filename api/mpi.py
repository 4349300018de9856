"""The processes that `mpiexec` has started. Without it there is one, and MPI is not needed."""

from glueball.train.distributed.functions import (
    allreduce,
    barrier,
    broadcast,
    local_rank,
    rank,
    reduced,
    set_timeout,
    size,
)

__all__ = ["allreduce", "barrier", "broadcast", "local_rank", "rank", "reduced", "set_timeout", "size"]
