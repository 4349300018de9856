"""Messages between a DataLoader and its own worker processes, over a socket pair that has no name."""

import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy

from glueball.train.stopwatch import Stopwatch

_LENGTH = struct.Struct("<Q")


def encode(message: object) -> list[Any]:
    """The pieces to send. The values of arrays follow the pickle, so that they are not copied into it."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    header = pickle.dumps((pickled, [view.nbytes for view in views]))
    return [_LENGTH.pack(len(header)) + header, *views]


def send(end: socket.socket, pieces: list[Any], timeout: float | None = None) -> None:
    for piece in pieces:
        _transfer(end.send, memoryview(piece), timeout)


def receive(end: socket.socket, timeout: float | None = None) -> tuple[bytes, list[Any]]:
    """What `decode` takes. EOFError means that the other end has gone."""

    def exactly(size: int) -> memoryview:
        whole = numpy.empty(size, numpy.uint8).data
        _transfer(end.recv_into, whole, timeout)
        return whole

    pickled, sizes = pickle.loads(exactly(*_LENGTH.unpack(exactly(_LENGTH.size))))
    return pickled, [exactly(size) for size in sizes]


def decode(pickled: bytes, buffers: list[Any]) -> Any:
    return pickle.loads(pickled, buffers=buffers)


def _transfer(move: Callable[[memoryview], int], rest: memoryview, timeout: float | None) -> None:
    """The socket's own timeout only wakes this loop, because it would run on while the job is suspended."""
    silence = None
    while rest:
        try:
            count = move(rest)
        except TimeoutError:
            silence = silence or Stopwatch()
            if timeout is not None and silence.read() > timeout:
                raise
            continue
        if not count:
            raise EOFError
        rest, silence = rest[count:], None
