"""Everything that exists only for old MXNet code and files. Only `install` is public."""

from glueball.nd.core.interrupts import uninterrupted

__all__ = ["install"]


def install(version: str = "1.9") -> None:
    """Make `import mxnet` give Glueball, with the names and the defaults of MXNet '1.9' or '2.0'.

    It holds for this process and those that `multiprocessing` starts from it. Calling it again changes nothing.
    """
    with uninterrupted():
        from glueball.compat.alias import finder  # which loads all the adapters

        finder.install(version)
