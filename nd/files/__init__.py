"""Named arrays in files. Saves are atomic, and a file is recognised by its content.

A new format is a module like `npy.py`, and a row in the table of `formats.py`.
"""

from glueball.nd.files.documents import check_format as check_format
from glueball.nd.files.documents import parse_json as parse_json
from glueball.nd.files.formats import describe as describe
from glueball.nd.files.formats import opened as opened
from glueball.nd.files.formats import read as read
from glueball.nd.files.formats import write as write
from glueball.nd.files.npz import write_npz as write_npz
from glueball.nd.files.safetensors import write_safetensors as write_safetensors
from glueball.nd.files.snapshots import Arrays as Arrays
from glueball.nd.files.snapshots import Values as Values
from glueball.nd.files.snapshots import snapshot as snapshot
from glueball.nd.files.streams import File as File
from glueball.nd.files.streams import for_writing as for_writing
from glueball.nd.files.streams import name_of as name_of
from glueball.nd.files.streams import replacing as replacing
from glueball.nd.files.streams import replacing_all as replacing_all
from glueball.nd.files.streams import what_it_is as what_it_is
from glueball.nd.readers import Contents as Contents
from glueball.nd.readers import Entry as Entry
