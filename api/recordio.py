"""MXNet's files of records, such as images with their labels."""

from glueball.compat.files.recordio import *
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
