"""The kernels of layers and losses."""
