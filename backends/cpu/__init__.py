"""The CPU back end. Its kernels are the C++ in `pyx/cpu`."""
