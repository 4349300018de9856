"""Implementation: data, optimizers, metrics, the fit loop, checkpoints and MPI."""
