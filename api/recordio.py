"""MXNet's files of records, such as images with their labels."""

from glueball.compat.files.recordio import (
    IRHeader as IRHeader,
    MXIndexedRecordIO as MXIndexedRecordIO,
    MXRecordIO as MXRecordIO,
    pack as pack,
    pack_img as pack_img,
    unpack as unpack,
    unpack_img as unpack_img,
)
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
