"""Ways to make a batch from a list of samples."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.data.batchify import Append as Append, AsList as AsList, Group as Group, Pad as Pad, Stack as Stack

_export_all(globals())
