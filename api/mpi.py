"""The processes that `mpiexec` has started. Without it there is one, and MPI is not needed."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.distributed.mpi import (
    allreduce as allreduce,
    barrier as barrier,
    broadcast as broadcast,
    local_rank as local_rank,
    rank as rank,
    reduced as reduced,
    set_timeout as set_timeout,
    size as size,
)

_export_all(globals())
