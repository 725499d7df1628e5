import pytest

from tests.hosted.mirror import Mirror
from tff_clientdata.hosted import download


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path, pauses):
    """Every test downloads from a loopback server, and has a home folder of its own."""
    with Mirror() as server:
        monkeypatch.setenv(download.MIRROR_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        yield server
