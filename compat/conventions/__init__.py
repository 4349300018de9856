"""Where Glueball has a safer default than MXNet, the variants that the alias shows in its place.

Each module lists them in `MEMBERS`, by the path of the module below `mxnet`.
"""
