"""Fetching and checking files, as `gluon.utils` does."""

import hashlib
import os
from pathlib import Path

from glueball.nd.files import replacing
from glueball.train.data.download import stream_download


def check_sha1(filename: str | os.PathLike[str], sha1_hash: str) -> bool:
    """Whether the file has this SHA-1, in hexadecimal."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(url: str, path: str | None = None, overwrite: bool = False, sha1_hash: str | None = None) -> str:
    """Fetch a file to `path`, or into that folder, unless it is there already. Returns its name."""
    target = Path(path or ".").expanduser()
    target = target / url.rpartition("/")[2] if target.is_dir() else target
    if overwrite or not target.exists() or (sha1_hash and not check_sha1(target, sha1_hash)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            digest = hashlib.sha1(usedforsecurity=False)
            for chunk in stream_download(url):
                digest.update(chunk)
                file.write(chunk)
            if sha1_hash and digest.hexdigest() != sha1_hash:
                raise OSError(f"{url} arrived without the SHA-1 {sha1_hash}; try again, or check the address")
    return str(target)
