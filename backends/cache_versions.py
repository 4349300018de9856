"""What the host knows of the buffers of key-value caches whose lengths it cannot read without waiting."""

import weakref
from dataclasses import dataclass

from glueball.pyx.memory import Storage


@dataclass(slots=True)
class Version:
    most: int  # no sample has more tokens
    is_newest: bool = True  # nothing has been appended to it in place, so that may still be done


# By the storage of a buffer, and by that of the length which goes with it.
versions: weakref.WeakKeyDictionary[Storage, Version] = weakref.WeakKeyDictionary()
