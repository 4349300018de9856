"""The GPU back end: CUDA kernels, and CuPy for memory, launches and libraries."""
