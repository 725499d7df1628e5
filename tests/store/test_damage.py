"""Damaged and hostile stores: what `load` and `verify` find, and that reading never crashes."""

import contextlib
import json
import os
import pathlib
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.store import sample
from tff_clientdata import store
from tff_clientdata.base import limits
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import manifest

# Every STRIDE-th byte is tried; 1 tries them all.
STRIDE = int(os.environ.get("DAMAGE_STRIDE", 23))


@pytest.fixture
def folder(tmp_path):
    sample.write(tmp_path / "store")
    return writable(tmp_path / "store")


def writable(folder):
    for path in folder.iterdir():
        path.chmod(0o644)
    return folder


@pytest.mark.parametrize(
    ("name", "class_names", "attributes"),
    [
        ("format_1", {}, {}),
        ("format_2", {"label": ["zero", "ün"]}, {"site": ["x", "", "é", "x"], "age": [1, 2, 3, 4]}),
    ],
)
def test_a_store_of_each_format_opens(name, class_names, attributes):
    path = pathlib.Path(__file__).with_name(name)
    cd.verify(path)
    data = cd.load(path)
    assert sample.contents(data) == sample.expected() and data.class_names == class_names
    assert {key: values.tolist() for key, values in data.attributes.items()} == attributes


def test_the_classes_of_an_image_folder_of_format_1_become_its_labels(tmp_path):
    path = pathlib.Path(__file__).with_name("format_1_images")
    cd.verify(path)
    for data in cd.load(path), cd.load(path).save(tmp_path / "again"):
        assert (
            data.class_names == {"label": data.origin["class_names"]} == {"label": ["cat", "dog"]}
        )
        assert "class_names" not in data.select("image").origin


def test_shards_are_plain_arrow_files(folder):
    (shard,) = folder.glob("shard-*")
    table = pa.ipc.open_file(shard).read_all()
    assert table["label"].to_pylist() == list(range(17)) and "meta/flag" in table.column_names


def test_a_missing_or_truncated_file_is_named(folder):
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for size in [*range(0, len(whole.rstrip()), STRIDE), None]:
            path.unlink() if size is None else path.write_bytes(whole[:size])
            for check in (cd.load, cd.verify):
                with pytest.raises(cd.StoreError, match=path.name):
                    check(folder)
        path.write_bytes(whole)


def read_everything(folder):
    """Returns the clients that can be read. Anything but the library's own errors is a fault."""
    found = {}
    with contextlib.suppress(cd.StoreError):
        data = cd.load(folder)
        for client_id in sample.SIZES:
            with contextlib.suppress(cd.StoreError, cd.UnknownClientError):
                found[client_id] = sample.text(data.arrays(client_id))
        repr(data), data.client_ids, cd.export.to_arrow(data.subset(data.client_ids[::-1]))
    return found


def test_verify_finds_every_flipped_byte_and_its_clients(folder):
    expected, rng, named = sample.expected(), np.random.default_rng(0), []
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for at in range(0, len(whole), STRIDE):
            flipped = bytearray(whole)
            flipped[at] ^= rng.integers(1, 256)
            path.write_bytes(flipped)
            with pytest.raises(cd.StoreError, match=path.name) as caught:
                cd.verify(folder)
            found, affected = read_everything(folder), getattr(caught.value, "client_ids", None)
            assert all(own == expected[i] for i, own in found.items()), (path.name, at)
            if affected is not None:
                named.append(len(affected))
                assert not found.keys() & set(affected), (path.name, at)
        path.write_bytes(whole)
    assert 1 in named
    cd.verify(folder)


def test_a_negative_list_offset_is_reported(folder):
    data = cd.load(folder)
    column = pa.ipc.open_file(source_of(data).store.shards[0].buffer).get_batch(0)["ragged"]
    column = column.field("values")
    (shard,) = folder.glob("shard-*")
    with open(shard, "r+b") as file:
        file.seek(
            column.buffers()[1].address - source_of(data).store.shards[0].buffer.address + 3 * 8
        )
        file.write(np.int64(-5).tobytes())
    with pytest.raises(cd.StoreError, match="damaged"):
        data.arrays("o'brien é")


def test_verify_names_only_the_damaged_client(tmp_path):
    cd.from_table(
        {"c": np.arange(900) // 9, "x": np.arange(900_000).reshape(900, -1)}, "c", path=tmp_path
    )
    (shard,) = writable(tmp_path).glob("shard-*")
    content = shard.read_bytes()
    shard.write_bytes(content.replace(np.int64(373_456).tobytes(), np.int64(1).tobytes()))
    with pytest.raises(cd.StoreError, match="Clients affected: '41'") as caught:
        cd.verify(tmp_path)
    assert pickle.loads(pickle.dumps(caught.value)).client_ids == ["41"]


def test_a_manifest_of_more_features_than_the_blocks_have_is_refused(tmp_path):
    cd.from_table({"c": [1], "x": [2]}, "c", path=tmp_path / "narrow")
    cd.from_table({"c": [1], "x": ["text"]}, "c", path=tmp_path / "other")
    other = json.loads((tmp_path / "other" / "manifest.json").read_text())
    rewrite(writable(tmp_path / "narrow"), lambda body: body.update(element=other["element"]))
    with pytest.raises(cd.StoreError, match="not the manifest's"):
        cd.load(tmp_path / "narrow")


def rewrite(folder, change):
    body = json.loads((folder / "manifest.json").read_text())
    del body["checksum"]
    change(body)
    (folder / "manifest.json").write_text(
        json.dumps({**body, "checksum": manifest._checksum(body)})
    )


def test_a_newer_format_asks_for_an_upgrade(folder):
    rewrite(folder, lambda body: body.update(version=manifest.VERSION + 1))
    with pytest.raises(cd.StoreError, match="upgrade"):
        cd.load(folder)
    with pytest.raises(cd.StoreError, match="never overwritten"):
        sample.write(folder, overwrite=True)


@pytest.mark.parametrize("prefix", ["../", "/tmp/", "inner/"])
def test_a_manifest_cannot_point_outside_its_folder(folder, prefix):
    rewrite(folder, lambda body: body["shards"][0].update(name=prefix + body["shards"][0]["name"]))
    with pytest.raises(cd.StoreError, match="not the name of a store's file"):
        cd.load(folder)


def test_a_link_cannot_lead_outside_unless_the_whole_store_is_linked(folder, tmp_path):
    (tmp_path / "linked").mkdir()
    for path in folder.iterdir():
        (tmp_path / "linked" / path.name).symlink_to(path)
    assert sample.contents(cd.load(tmp_path / "linked")) == sample.expected()
    (shard,) = folder.glob("shard-*")
    shard.symlink_to(shutil.move(shard, tmp_path / "private"))
    with pytest.raises(cd.StoreError, match="outside the store"):
        cd.load(folder)


def nest(element, depth):
    for _ in range(depth):
        element = {"type": "tuple", "children": [element]}
    return element


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body.update(element=nest(body["element"], limits.MAX_NESTING)),
        lambda body: body.update(max_id_bytes=10**12),
        lambda body: body.update(num_clients=10**12),
        lambda body: body.update(num_clients=0),
        lambda body: body["element"]["children"][1].update(shape=[10**12, 10**12]),
        lambda body: body["element"]["children"][0].update(dtype="object"),
        lambda body: body.update(
            element={"type": "namedtuple", "name": "import os", "keys": [], "children": []}
        ),
    ],
)
def test_an_impossible_manifest_is_refused(folder, change):
    rewrite(folder, change)
    with pytest.raises(cd.StoreError):
        cd.load(folder)


@pytest.mark.parametrize("text", [b"[" * 1_000_000, None], ids=["deep", "huge"])
def test_a_manifest_past_the_limits_is_refused(folder, text):
    with open(folder / "manifest.json", "wb") as file:
        file.write(text) if text else file.truncate(1 << 36)
    with pytest.raises(cd.StoreError, match=r"manifest\.json"):
        cd.load(folder)


def test_data_past_the_limits_is_refused_before_anything_is_written(tmp_path):
    deep = store.Feature("int8")
    for _ in range(limits.MAX_NESTING + 1):
        deep = (deep,)
    for element in (deep, (store.Feature("int8"),) * (limits.MAX_FEATURES + 1)):
        with pytest.raises(cd.InputError, match=r"at most|from 1 to"):
            store.Writer(element, store.Target(tmp_path / "store")).__enter__()
    with pytest.raises(cd.InputError, match="limit is 4,096"):
        cd.from_table({"c": ["x" * 5000], "y": [1]}, "c", path=tmp_path / "store")
    assert not os.listdir(tmp_path)
