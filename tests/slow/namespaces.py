"""A job whose ranks are in two network namespaces, joined by one virtual cable. Needs root and iproute2."""

import os
import subprocess
import time

import pytest

from mpi_jobs.launching import FOLDER, assert_like_one_process, launch, succeeded
from mpi_jobs.scenarios import SCENARIOS

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # reserved for documentation, and the namespaces have no other link
CABLE = "cable"


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def prefix():
    """The namespaces are named by this and their addresses."""
    prefix = f"glueball{os.getpid()}-"
    first, second = names = [prefix + address for address in ADDRESSES]
    try:
        for name in names:
            ip("netns", "add", name)
        ip("link", "add", CABLE, "netns", first, "type", "veth", "peer", "name", CABLE, "netns", second)
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", CABLE)
            for link in ("lo", CABLE):
                ip("-n", name, "link", "set", link, "up")
        for _ in range(100):  # MPI passes over a link that is still coming up
            if all("state UP" in ip("-n", name, "link", "show", CABLE) for name in names):
                break
            time.sleep(0.1)
        yield prefix
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_a_job_crosses_two_namespaces(prefix, tmp_path):
    remote_shell = tmp_path / "remote_shell"
    remote_shell.write_text(f'#!/bin/sh\nhost=$1\nshift\nexec ip netns exec {prefix}$host sh -c "$*"\n')
    remote_shell.chmod(0o755)
    options = ["-launcher", "rsh", "-launcher-exec", remote_shell, "-iface", CABLE, "-hosts", ",".join(ADDRESSES)]
    inside = ["ip", "netns", "exec", prefix + ADDRESSES[0]]
    over_tcp = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
    succeeded(launch(2, FOLDER / "scenarios.py", tmp_path, before=inside, options=options, **over_tcp))
    for name in SCENARIOS:
        assert_like_one_process(tmp_path, name, 2)
    received = int(ip(*inside[1:], "cat", f"/sys/class/net/{CABLE}/statistics/rx_bytes"))
    assert received > 3 * 4 * 1100**2  # three steps of the largest layer
