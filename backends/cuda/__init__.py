"""The GPU back end. Its CUDA source is in `source/`, and `launch.py` compiles and launches it.

A kernel that the CPU has too is listed in `kernels.py`, and any other lowering in `overrides.py`.
"""
