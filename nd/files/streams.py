"""Paths and open files: replacing one atomically, and saying why one cannot be read."""

import contextlib
import errno
import io
import os
import shutil
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

from numpy.lib import format as npy

from glueball.nd.core.interrupts import uninterrupted

PathName: TypeAlias = str | os.PathLike[str]
File: TypeAlias = PathName | IO[bytes]

_CANNOT_FLUSH = (errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES, errno.EPERM)
_ACCESS_LIST = "system.posix_acl_access"


def name_of(file: File) -> str:
    return os.fsdecode(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "the file"))


def _flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync stops at the drive's cache
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _flush_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _flush_to_disk(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:  # not every file system can flush a folder
            raise


def _nameless(folder: Path) -> IO[bytes] | None:
    """A file of which nothing remains if the process is killed, where the system has such."""
    if flag := getattr(os, "O_TMPFILE", 0):
        with contextlib.suppress(OSError):
            return open(os.open(folder, flag | os.O_RDWR, 0o666), "r+b")
    return None


def _take_attributes(descriptor: int, model: Path | int) -> None:
    """The owner, group, access lists and mode of another file, as far as this user may set them."""
    status = os.stat(model)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(descriptor, owner, group)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(model, _ACCESS_LIST))
    os.chmod(descriptor, stat.S_IMODE(status.st_mode))


def _give_name(file: IO[bytes], path: Path) -> None:
    try:
        # Only with a folder's descriptor, which an absolute path makes idle, does Python follow the link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        file.seek(0)
        with path.open("xb") as copy:
            _take_attributes(copy.fileno(), file.fileno())
            shutil.copyfileobj(file, copy)
            copy.flush()
            _flush_to_disk(copy.fileno())


def _hidden_beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:48]}.{os.urandom(6).hex()}.partial")


def _require_writable(target: Path) -> None:
    """Renaming asks only the folder's permission. A file that nobody may write is safe even from root."""
    if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK, effective_ids=True)):
        raise PermissionError(errno.EACCES, "The file is read-only; make it writable or choose another name")


@contextlib.contextmanager
def _naming(path: PathName) -> Iterator[None]:
    """An error of the system's gets the user's name for the file."""
    try:
        yield
    except OSError as error:
        if error.errno is None or not (error.filename is None or str(error.filename).endswith(".partial")):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


class Replacement:
    """A file that is written to `stream`, and is to take the place of `path`. Pass it to `commit`, or `discard` it."""

    def __init__(self, path: PathName) -> None:
        self.path, self.target = path, Path(os.path.realpath(path))
        self.partial = _hidden_beside(self.target)
        self.is_direct = os.path.exists(path) and not os.path.isfile(path)  # a pipe or a device must not be replaced
        if self.is_direct:
            self._file: IO[bytes] = open(path, "wb")  # noqa: SIM115
            self.stream = cast(IO[bytes], _Sequential(self._file))
            return
        with _naming(path):
            if exists := self.target.exists():
                _require_writable(self.target)
            nameless = _nameless(self.target.parent)
            self.stream = self._file = nameless or self.partial.open("xb")
            self._is_nameless = nameless is not None
            try:
                if exists:
                    _take_attributes(self._file.fileno(), self.target)
            except BaseException:
                self.discard()
                raise

    def finish(self) -> None:
        """Leaves the whole file on disk, as `partial`."""
        with _naming(self.path), self._file as file:
            if not self.is_direct:
                file.flush()
                _flush_to_disk(file.fileno())
                if self._is_nameless:
                    _give_name(file, self.partial)

    def discard(self) -> None:
        for step in (self._file.close, self.partial.unlink):
            with contextlib.suppress(OSError):
                step()


def _rename_all(files: Sequence[Replacement]) -> None:
    """If one cannot be renamed, those before it are put back."""
    first, *others = files
    existed, backup = first.target.exists(), _hidden_beside(first.target)
    try:
        if others:
            with contextlib.suppress(OSError):  # not every file system has links
                os.link(first.target, backup)
        with _naming(first.path):
            first.partial.replace(first.target)
        try:
            if others:
                _rename_all(others)
        except BaseException:
            if not existed:
                first.target.unlink()
            elif backup.exists():
                backup.replace(first.target)
            raise
    finally:
        backup.unlink(missing_ok=True)


def commit(*files: Replacement) -> None:
    """Put the files in their places, once all are whole and on disk. After an error, all paths are as they were."""
    try:
        for file in files:
            file.finish()
        if renamed := [file for file in files if not file.is_direct]:
            with uninterrupted():
                _rename_all(renamed)
    finally:
        for file in files:
            file.discard()
    for folder in {file.target.parent for file in renamed}:
        _flush_folder(folder)


@contextlib.contextmanager
def replacing_all(*paths: PathName) -> Iterator[list[IO[bytes]]]:
    """`replacing` for files that belong together."""
    with contextlib.ExitStack() as stack:
        files = []
        for path in paths:
            files.append(Replacement(path))
            stack.callback(files[-1].discard)
        with _naming(paths[0]):
            yield [file.stream for file in files]
        commit(*files)


@contextlib.contextmanager
def replacing(path: PathName) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk. After an error, `path` is as it was."""
    with replacing_all(path) as (stream,):
        yield stream


class _Sequential:
    """Never seeks, since the file may be appending or compressing, and finishes what an unbuffered one leaves."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        if not isinstance(self._file, io.RawIOBase):
            self._file.write(data)
            return len(whole)
        while rest:
            if not (count := self._file.write(rest)):
                raise OSError(f"{name_of(self._file)} takes no more bytes")
            rest = rest[count:]
        return len(whole)

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


def _require_binary(file: IO[bytes], method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path or a file opened in binary mode, not {file!r}")


@contextlib.contextmanager
def for_writing(file: File) -> Iterator[IO[bytes]]:
    """`replacing` for a path. An open file is written from where it stands, flushed and left open."""
    if isinstance(file, str | os.PathLike):
        with replacing(file) as stream:
            yield stream
    else:
        _require_binary(file, "write")
        stream = cast(IO[bytes], _Sequential(file))
        yield stream
        stream.flush()


@contextlib.contextmanager
def for_reading(file: File) -> Iterator[tuple[IO[bytes], bytes, int]]:
    """A buffered stream that can seek, its first bytes, and how many are left in it."""
    with contextlib.ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            stream: Any = stack.enter_context(open(file, "rb"))
        else:
            _require_binary(file, "read")
            stream = file
        if not (hasattr(stream, "readinto") and hasattr(stream, "seekable") and stream.seekable()):
            stream = io.BytesIO(stream.read())  # a zip file is read from its end
        elif isinstance(stream, io.RawIOBase):  # which may give less than it is asked for
            stream = io.BufferedReader(stream)
            stack.callback(_unbuffer, stream)
        start = stream.tell()
        opening = stream.read(64)
        stream.seek(0, os.SEEK_END)
        size = stream.tell() - start
        stream.seek(start)
        yield stream, opening, size


def _unbuffer(stream: Any) -> None:
    position = stream.tell()
    stream.detach().seek(position)


@contextlib.contextmanager
def naming_errors(file: File) -> Iterator[None]:
    """Whatever a reader raises about the content becomes a ValueError with the file's name."""
    try:
        yield
    except MemoryError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = f" ({error})" if str(error) else ""
        raise ValueError(f"cannot read {name_of(file)}: it is truncated or damaged{cause}") from error
    except Exception as error:  # zipfile and NumPy's header parser each have errors of their own
        if isinstance(error, OSError) and error.errno is not None:  # the disk's fault, not the content's
            raise OSError(error.errno, error.strerror, name_of(file)) from error
        raise ValueError(f"cannot read {name_of(file)}: {str(error) or 'it is damaged'}") from error


def what_it_is(opening: bytes) -> str:
    """Why a file that starts with these bytes is not the one that was expected."""
    if not opening:
        return "it is empty"
    if opening.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    if opening.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return "it is a web page, probably from a failed download; download it again"
    if opening.startswith(npy.MAGIC_PREFIX):
        return "it is one unnamed array (.npy); save named arrays with numpy.savez"
    if opening[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        return "it is a pickle, and nothing is ever unpickled; have its library save it as npz or safetensors"
    return f"it starts with {opening[:16]!r}"
