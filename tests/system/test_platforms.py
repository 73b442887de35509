"""Both systems' branches, as far as one can run the other's."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from acphub.system import platforms


@pytest.fixture(params=["Linux", "macOS"])
def system(request, monkeypatch):
    if request.param == "Linux" and sys.platform != "linux":
        pytest.skip("only on Linux")
    monkeypatch.setattr(platforms, "IS_LINUX", request.param == "Linux")
    return request.param


@pytest.mark.parametrize("pair", [os.pipe, lambda: [end.detach() for end in socket.socketpair()]])
def test_a_closed_reader_is_noticed(pair):
    reading, writing = pair()
    assert not platforms.has_no_reader(writing)
    os.close(reading)
    assert platforms.has_no_reader(writing)
    os.close(writing)


def test_a_file_is_no_closed_reader(tmp_path):
    with (tmp_path / "out").open("w") as file:
        assert not platforms.has_no_reader(file.fileno())


def test_unsent_bytes(system):
    near, far = socket.socketpair()
    with near, far:
        near.send(b"x" * 100)
        if system == "Linux":
            assert platforms.unsent_bytes(near) >= 100
        far.recv(100)
        assert platforms.unsent_bytes(near) == 0


def test_a_start_is_on_the_process_clock(system):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        age = platforms.process_clock() - platforms.started_at(psutil.Process(child.pid))
        streams = platforms.standard_streams(child.pid)
    assert -2 < age < 30
    assert streams[0].startswith("pipe:") if system == "Linux" else streams is None
