"""How much a file may ask for before it is refused."""

import contextlib
import operator
from collections.abc import Iterator

# So many entries, at about 110 bytes each, fill such a header. Either takes some 150 MB to read.
_limits = {"header_bytes": 16 << 20, "entries": 150_000, "nesting": 100, "decompressed_bytes": 16 << 30}


def set_file_limits(
    *,
    header_bytes: int | None = None,
    entries: int | None = None,
    nesting: int | None = None,
    decompressed_bytes: int | None = None,
) -> dict[str, int]:
    """Change the limits beyond which a file is neither read nor written. Returns all the previous ones, as keywords.

    They are the size of a header or JSON document (16 MiB), the number of arrays (150,000), the depth of JSON (100),
    and what the compressed arrays of a file may grow to (16 GiB). Uncompressed data has no limit.
    """
    given = zip(_limits, (header_bytes, entries, nesting, decompressed_bytes), strict=True)
    new = {name: operator.index(value) for name, value in given if value is not None}
    if negative := [f"{name}={value}" for name, value in new.items() if value < 0]:
        raise ValueError(f"set_file_limits: a limit cannot be negative, but got {', '.join(negative)}")
    previous = dict(_limits)
    _limits.update(new)
    return previous


def require_within(name: str, amount: int) -> None:
    if amount > _limits[name]:
        raise ValueError(
            f"it needs {name}={amount}, over the limit of {_limits[name]}; if you trust the file, call "
            f"npx.set_file_limits({name}=...)"
        )


@contextlib.contextmanager
def prefixing_errors(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def checking_before_saving(name: str) -> contextlib.AbstractContextManager[None]:
    """For a reader's checks, made on what is about to be written."""
    return prefixing_errors(f"cannot save {name}, since it could not be loaded")
