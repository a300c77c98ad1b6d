"""Run with `unshare -rn pytest deploy/ray`, and with `evenkeel` on the PATH."""

import fcntl
import os
import secrets
import select
import socket
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def pytest_configure() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise pytest.UsageError(
            "these tests start Ray, so run them in a network namespace: unshare -rn pytest"
        )
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for name in [name for name in os.environ if name.startswith(("RAY_", "EVENKEEL_"))]:
        del os.environ[name]
    # Ray reads these as it is imported. The first has it take the loopback address without looking
    # for a route. Without the last, a cluster reports that reporting is off.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = ""
    # Or Ray would make one for each test, and say so on stderr.
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()


@pytest.fixture(autouse=True)
def home(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """Holds all that Ray writes. It is not `tmp_path`, which is too long for the name of a socket."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("HOME", "TMPDIR", "RAY_TMPDIR"):
            monkeypatch.setenv(name, folder)
        yield Path(folder)


@pytest.fixture(autouse=True)
def proxy(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Stands for all other hosts, such as a cloud's metadata service. No test may ask it anything."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,127.0.0.2,localhost")
        yield
        assert not select.select([server], [], [], 0)[0], server.accept()[0].recv(200)
