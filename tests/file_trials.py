"""Trials that kill, fork or cap a process, and so run in one of their own: `python file_trials.py NAME FOLDER`."""

import collections
import contextlib
import errno
import io
import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy
import safetensors.numpy

from glueball import npx, recordio
from glueball.gluon import nn
from glueball.nd import files
from glueball.nd.files import streams
from old_mxnet import SAMPLES


def outcomes_of(trial, folder):
    """Runs a trial, which gives counts by name."""
    command = [sys.executable, "-W", "error", __file__, trial.__name__, folder]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # no thread may be running at a fork
    # By default AddressSanitizer holds back more freed memory than the cap allows.
    environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=16"
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert result.returncode == 0, result.stderr
    return collections.Counter(json.loads(result.stdout))


def _net():
    net = nn.HybridSequential()
    net.add(*(nn.Dense(128, in_units=128) for _ in range(4)))
    net.initialize("zeros")
    return net


def _save(net, path, generation):
    for parameter in net.collect_params().values():
        parameter.data()._host()[...] = generation
    net.save_parameters(path)


def _generation(path):
    """The one value that a whole file holds."""
    arrays = dict(numpy.load(path)) if path.suffix == ".npz" else safetensors.numpy.load_file(path)
    assert len(arrays) == len(files.read(path)) == 8
    (value,) = numpy.unique(numpy.concatenate([x.ravel() for x in arrays.values()]))
    return int(value)


def _without_nameless_files():
    streams._nameless = lambda folder: None


def killing(folder):
    """A child saves without pause until it is killed. The delays follow the time that a save takes here."""
    net, rng, counts = _net(), random.Random(0), collections.Counter()
    paths, delay = [folder / "a.npz", folder / "a.safetensors"], 0.002
    for path in paths:
        _save(net, path, 0)
    for trial in range(1, 201):
        path, is_named = paths[trial % 2], trial % 4 > 1
        old, (reader, writer) = _generation(path), os.pipe()
        if (child := os.fork()) == 0:
            try:
                if is_named:
                    _without_nameless_files()
                os.write(writer, b"!")
                for _ in range(10_000):
                    _save(net, path, trial)
            finally:
                os._exit(1)
        os.close(writer)
        os.read(reader, 1)
        time.sleep(rng.uniform(0, delay))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        os.close(reader)
        outcome = {old: "old", trial: "new"}[_generation(path)]
        counts[outcome] += 1
        delay = min(delay * 1.1, 0.2) if outcome == "old" else delay / 1.2
        for partial in folder.glob(".*.partial"):
            counts["killed while writing"] += is_named
            partial.unlink()
    return counts


def filling(folder):
    """To a writer, a limit on the size of files is a disk that fills."""
    net, counts, (_, most) = _net(), collections.Counter(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for path in (folder / "a.npz", folder / "a.safetensors") * 2:
        _save(net, path, 1)
        size, before = path.stat().st_size, sorted(folder.iterdir())
        for room in (0, 1, 100, *range(5000, size, 40_000), size - 30, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
            try:
                _save(net, path, 2)
            except OSError as error:
                counts[f"{errno.errorcode[error.errno]} {error.filename == str(path)}"] += 1
            else:
                counts["no error"] += 1
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            assert (_generation(path), sorted(folder.iterdir())) == (1, before)
        if path.suffix == ".safetensors":
            _without_nameless_files()
    return counts


def _written(write, *arguments, **named):
    write(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


def _mutated(content, rng):
    data, at, length = bytearray(content), rng.randrange(len(content)), rng.choice([1, 2, 4, 8, 30])
    digits = [place for place, byte in enumerate(content[:400]) if chr(byte) in "0123456789"]
    match rng.randrange(7):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            data[at : at + length] = rng.randbytes(length)
        case 2:
            data[at : at + length] = rng.choice([b"\0", b"\xff", b"\x7f", b"9", b"[", b"-"]) * length
        case 3:
            del data[at:]
        case 4:
            del data[at : at + length]
        case 5:
            data[at:at] = content[(start := rng.randrange(len(content))) : start + length]
        case 6:
            data[rng.choice(digits or [at])] = rng.choice(b"0123456789-")
    return bytes(data)


def _summary(arrays):
    if not isinstance(arrays, dict):
        return _summary({"": arrays})
    hosts = {name: numpy.asarray(x) for name, x in arrays.items()}
    return {name: (x.shape, x.dtype.name, x.astype(x.dtype.name).tobytes()) for name, x in hosts.items()}


def cap_memory_and_time():
    if sys.platform == "linux":
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (200 << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)


def mutating(folder):
    """With checksums the right data is the original. Without, it is what the format's own library reads."""
    arrays = {"w": numpy.arange(12, dtype="f4").reshape(3, 4), "é": numpy.array(7), "none": numpy.ones((0, 2), "f2")}
    foreign = arrays | {"f": numpy.asfortranarray(arrays["w"].astype(">f8"))}
    samples = {
        "npz": (_written(files.write_npz, arrays), lambda path: arrays),
        "NumPy's npz": (_written(numpy.savez, **foreign), lambda path: foreign),
        "compressed npz": (_written(numpy.savez_compressed, **foreign), lambda path: foreign),
        "npy": (_written(numpy.save, foreign["f"]), numpy.load),
        "safetensors": (_written(files.write_safetensors, arrays), lambda path: arrays),
        "the library's safetensors": (safetensors.numpy.save(arrays), safetensors.numpy.load_file),
    }
    rng, counts, path = random.Random(0), collections.Counter(), folder / "mutant"
    cap_memory_and_time()
    with path.open("wb", buffering=0) as file:
        for kind, (content, right) in samples.items():
            for _ in range(500):
                file.seek(0)
                file.truncate(file.write(mutant := _mutated(content, rng)))
                try:
                    loaded = npx.load(path)
                except ValueError as error:
                    cause = str(error).partition(str(path))[2]
                    counts[f"{kind} refused" if len(cause) > 12 else f"unclear: {error}"] += 1
                else:
                    assert _summary(loaded) == _summary(right(path)), (kind, mutant)
                    counts[f"{kind} read"] += 1
    return counts


def _old_array_list(path):
    """What is read has to be what a writer would have put there, apart from fields that mean nothing."""
    arrays = npx.load(path)
    content = path.read_bytes()
    assert all(x.asnumpy().tobytes() in content for x in (arrays.values() if isinstance(arrays, dict) else arrays))


def _old_records(path):
    with recordio.MXRecordIO(path, "r") as file:
        assert all(record in path.read_bytes() for record in iter(file.read, None))


def mutating_old_files(folder):
    """MXNet's formats have no checksums, so a mutant is refused clearly, or read without a crash or a hang."""

    def run_graph(stem):
        x = numpy.load(SAMPLES / f"{stem}-expected.npz")["x"]

        def run(path):
            block = nn.SymbolBlock.imports(path, "data", SAMPLES / f"{stem}-0000.params")
            with contextlib.suppress(ValueError, TypeError, NotImplementedError):  # settings are checked as it runs
                block(x)

        return run

    def read_index(path):
        with recordio.MXIndexedRecordIO(path, SAMPLES / "mx19-records.rec", "r") as file:
            assert all(file.read_idx(key).endswith((b"first", b"record")) for key in file.keys)

    samples = {
        "list": ("mx19-cnn.params", _old_array_list),
        "sparse list": ("mx19-arrays.params", npx.load),
        "graph": ("mx20-cnn-symbol.json", run_graph("mx20-cnn")),
        "recurrent graph": ("mx19-lstm-symbol.json", run_graph("mx19-lstm")),
        "records": ("mx19-records.rec", _old_records),
        "index": ("mx19-records.idx", read_index),
    }
    rng, counts, path = random.Random(0), collections.Counter(), folder / "mutant"
    npx.set_file_limits(decompressed_bytes=50 << 20)
    cap_memory_and_time()
    for kind, (name, read) in samples.items():
        for _ in range(500):
            path.write_bytes(_mutated((SAMPLES / name).read_bytes(), rng))
            try:
                read(path)
            except ValueError as error:
                counts[f"{kind} refused" if len(str(error).replace(str(path), "")) > 24 else f"unclear: {error}"] += 1
            else:
                counts[f"{kind} read"] += 1
    return counts


def _bombs():
    count, deep = 200_000, b'{"a":' + b"[" * 5_000_000
    records = b",".join(b'"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}' % n for n in range(count))
    directory = (b"PK\1\2" + bytes(42)) * count
    end = b"PK\5\6" + bytes(4) + b"\1\0\1\0" + len(directory).to_bytes(4, "little") + bytes(6)  # it claims one member
    for text in (deep, b"{" + records + b"}", b"{" + b" " * (17 << 20) + b"}", b'{"' + b'\\"' * 4_000_000):
        yield len(text).to_bytes(8, "little") + text
    yield (1 << 39).to_bytes(8, "little") + b"{}"
    yield b"PK\3\4" + directory + end
    yield b"\x93NUMPY\2\0\xff\xff\xff\xff"
    yield b"\x93NUMPY\1\0" + (9000).to_bytes(2, "little") + b"-" * 8999 + b"1"


def bombing(folder):
    """Files that would take a careless reader minutes or gigabytes."""
    counts, path = collections.Counter(), folder / "bomb"
    cap_memory_and_time()
    for content in _bombs():
        path.write_bytes(content)
        try:
            npx.load(path)
        except ValueError as error:
            counts[str(error).partition(": ")[2][:18]] += 1
    return counts


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
