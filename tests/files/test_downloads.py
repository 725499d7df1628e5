"""Hosted files and HTTP stores come whole over a bad connection, and no byte comes twice."""

import lzma
import types

import numpy as np
import pytest

import tff_clientdata as cd
from tests.hosted.mirror import Mirror, database, emnist_example, splits_of


@pytest.fixture(params=["hosted", "store"])
def site(request, tmp_path, monkeypatch, pauses):
    """A server, the `name` of its largest file, and a `load` that checks what it gets."""
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mirror() as server:
        if request.param == "hosted":
            splits = splits_of(["digits_only_train", "digits_only_test"], emnist_example)
            server.files["emnist_all.sqlite.lzma"] = lzma.compress(database(splits), preset=0)
            expected = [example["pixels"] for example in splits["digits_only_train"]["9"]]
        else:
            expected = np.random.default_rng(0).random((3, 9000), np.float32)
            cd.from_table({"c": [9] * 3, "pixels": expected}, "c", path=tmp_path / "s")
            server.files = {path.name: path.read_bytes() for path in (tmp_path / "s").iterdir()}

        def load(url=server.url):
            monkeypatch.setenv("TFF_CLIENTDATA_MIRROR", url)
            is_store = request.param == "store"
            data = (
                cd.load(cd.load(url).path)
                if is_store
                else cd.emnist.load_data(cache_dir=tmp_path)[0]
            )
            np.testing.assert_array_equal(data.arrays("9")["pixels"], expected)

        name = max(server.files, key=lambda name: len(server.files[name]))
        yield types.SimpleNamespace(
            # Of a store, only whole chunks are kept when a download fails.
            slack=64 * (request.param == "store"),
            server=server,
            name=name,
            size=len(server.files[name]),
            load=load,
        )


def test_503s_and_cuts_are_survived_and_each_byte_comes_once(site, pauses):
    site.server.faults = {name: [503, 502] for name in site.server.files}
    site.server.faults[site.name] += [*np.linspace(0.01, 0.99, 20), 503, 429]
    site.load()
    assert site.server.sent[site.name] == site.size and not site.server.faults[site.name]
    assert max(pauses) == 7  # As the server asked.


def test_a_server_that_ignores_range(site):
    site.server.takes_ranges, site.server.faults = False, {site.name: [0.6, 0.3, 0.99]}
    site.load()


def test_an_outage_ends_in_an_error_and_the_next_call_goes_on(site, pauses):
    site.server.faults = {site.name: [0.99] + [503] * 99}
    with pytest.raises((cd.StoreError, OSError), match=f"{site.name}.*503"):
        site.load()
    assert 10 < sum(pauses) < 30
    site.server.faults.clear()
    site.load()
    assert 0 <= site.server.sent[site.name] - site.size <= site.slack


def test_a_refusal_is_not_tried_again(site):
    site.server.faults = {site.name: [403]}
    with pytest.raises((cd.StoreError, OSError), match="403"):
        site.load()
    assert site.server.requests.count(site.name) == 1


def test_the_environments_proxy_is_used(site, monkeypatch):
    with Mirror() as empty:
        for name in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", site.server.url.removesuffix("/tff"))
        site.load(empty.url)
        assert not empty.requests
