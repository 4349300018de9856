"""The file of a checkpoint: an npz in which one array holds the bytes of a JSON document about the others."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy

from glueball.backends.dtypes import UINT8
from glueball.nd import files
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.nd.files import Entry, File
from glueball.nd.files.limits import checking_before_saving, require_within
from glueball.nd.files.npz import CHECKPOINT_DOCUMENT
from glueball.nd.files.streams import naming_errors
from glueball.train.serialization.packing import Packer

FORMAT, VERSION = "glueball checkpoint", 2
Saved: TypeAlias = tuple[str, dict[str, Any], Mapping[str, Entry]]  # the file's name, its document and its arrays


def write(file: File, sections: Mapping[str, Any], packer: Packer) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **sections}, separators=(",", ":")).encode()
    with checking_before_saving(files.name_of(file)):
        files.parse_json(text)
    files.write_npz(file, {CHECKPOINT_DOCUMENT: numpy.frombuffer(text, UINT8), **packer.arrays})


@contextlib.contextmanager
def opened(file: File) -> Iterator[Saved]:
    """In the `with` block, a failure to find what the format promises is put down to the file."""
    stop_tracing("it loads a checkpoint")
    name = files.name_of(file)
    with files.opened(file) as contents, unrecorded():
        entry = contents.entries.get(CHECKPOINT_DOCUMENT)
        with naming_errors(file):
            if entry is None or entry.dtype != UINT8 or len(entry.shape) != 1:
                raise ValueError("neither save_states nor save_checkpoint wrote it; for weights use load_parameters")
            require_within("header_bytes", entry.shape[0])
        text = entry.read().tobytes()
        with naming_errors(file):
            files.check_format(document := files.parse_json(text), FORMAT, VERSION)
        try:
            yield name, document, contents.entries
        except (LookupError, TypeError, AttributeError, OverflowError, ValueError) as error:
            if isinstance(error, ValueError) and name in str(error):
                raise
            raise ValueError(f"cannot read {name}: its {CHECKPOINT_DOCUMENT} is damaged ({error!r})") from error


def count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**64:
        raise ValueError(f"{value!r:.80} is not a count")
    return value
