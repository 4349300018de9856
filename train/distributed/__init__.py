"""Training in several processes, over MPI."""
