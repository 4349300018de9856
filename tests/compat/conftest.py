import sys

import pytest

import glueball
from alias_removal import uninstall


def _alias(version):
    glueball.compat.install(version)
    yield sys.modules["mxnet"]
    uninstall()


@pytest.fixture
def mx():
    """The alias for version 1.9."""
    yield from _alias("1.9")


@pytest.fixture
def mx2():
    """The alias for version 2.0."""
    yield from _alias("2.0")
