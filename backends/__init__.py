"""Implementation: what turns operators into kernels, on each kind of device."""
