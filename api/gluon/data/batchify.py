"""Ways to make a batch from a list of samples."""

from glueball.train.data.batchify import Append, AsList, Group, Pad, Stack

__all__ = ["Append", "AsList", "Group", "Pad", "Stack"]
