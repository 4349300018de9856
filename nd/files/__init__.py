"""Named arrays in files. Saves are atomic, and a file is recognised by its content.

A new format is a module like `npy.py`, and a row in the table of `formats.py`.
"""

from glueball.nd.files.documents import check_format, parse_json
from glueball.nd.files.formats import describe, opened, read, write
from glueball.nd.files.npy import write_npy
from glueball.nd.files.npz import write_npz
from glueball.nd.files.safetensors import write_safetensors
from glueball.nd.files.snapshots import Arrays, Values, snapshot
from glueball.nd.files.streams import File, for_writing, name_of, replacing, replacing_all, what_it_is
from glueball.nd.readers import Contents, Entry

__all__ = [
    "Arrays",
    "Contents",
    "Entry",
    "File",
    "Values",
    "check_format",
    "describe",
    "for_writing",
    "name_of",
    "opened",
    "parse_json",
    "read",
    "replacing",
    "replacing_all",
    "snapshot",
    "what_it_is",
    "write",
    "write_npy",
    "write_npz",
    "write_safetensors",
]
