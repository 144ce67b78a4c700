"""Fixtures for every subject. Start the suite with `run`, which installs the peers and takes the network away."""

import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

from scratch import NOTES, Scratch

SIOCGIFFLAGS = 0x8913
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
IFREQ = struct.Struct("16sH22x")


def path_from(variable: str) -> Path:
    if not os.environ.get(variable):
        pytest.fail(f"{variable} is not set: see tests/interop/run", pytrace=False)
    return Path(os.environ[variable]).resolve(strict=True)


@pytest.fixture(scope="session", autouse=True)
def only_loopback() -> None:
    """Refuses to start a client that could reach a network, and raises loopback, which a new namespace leaves down."""
    with socket.socket() as control:
        for _, name in socket.if_nameindex():
            _, flags = IFREQ.unpack(fcntl.ioctl(control, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0)))
            if name != "lo" and flags & IFF_UP:
                pytest.exit(f"the interface {name} is up: start the suite with tests/interop/run", returncode=2)
            if name == "lo" and not flags & IFF_UP:
                fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", flags | IFF_UP))


@pytest.fixture(scope="session")
def binary() -> Path:
    return path_from("RAVENCLAWS_BIN")


@pytest.fixture(scope="session")
def corpora() -> Path:
    """For tests marked `corpus`."""
    return path_from("RAVENCLAWS_CORPORA")


@pytest.fixture
def scratch(binary: Path, tmp_path: Path) -> Scratch:
    """A new home folder, with a project in it that holds notes.txt."""
    home = tmp_path / "home"
    made = Scratch(binary, home, workdir=home / "project")
    made.write("notes.txt", NOTES)
    return made
