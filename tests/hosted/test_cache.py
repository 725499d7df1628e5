import dataclasses
import io
import lzma
import pathlib
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf
import tqdm.auto

import tff_clientdata as cd
from tests.contract.model import plain, unstack
from tests.hosted.mirror import database, emnist_example, splits_of
from tff_clientdata.formats import tff_sqlite
from tff_clientdata.hosted.download import DownloadError

SPLITS = splits_of(["digits_only_train", "digits_only_test"], emnist_example)
DATABASE = database(SPLITS)
PACKED = lzma.compress(DATABASE)
NAME = "emnist_all.sqlite.lzma"
ROOT = pathlib.Path(__file__).parents[2]


@pytest.fixture
def cache(mirror, tmp_path):
    mirror.files[NAME] = PACKED
    return tmp_path / "cache"


def assert_loads(cache):
    for data, split in zip(cd.emnist.load_data(cache_dir=cache), SPLITS.values(), strict=True):
        assert isinstance(data, cd.ArrowClientData)
        got = {i: unstack(data.arrays(i)) for i in data.client_ids}
        assert got == {i: [plain(example) for example in own] for i, own in split.items()}


def files(cache):
    return {p.name for p in cache.rglob("*") if p.is_file()}


def start_loader(cache):
    program = f"""
import sys, tff_clientdata as cd
module = cd.emnist
print(flush=True)
train, _ = module.load_data(cache_dir={str(cache)!r})
print(train.arrays("9")["label"].tolist(), "tensorflow" in sys.modules)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, text=True, **pipes)


@pytest.mark.parametrize("container", [lzma.FORMAT_XZ, lzma.FORMAT_ALONE])
def test_both_lzma_containers_load_and_the_database_is_not_kept(container, cache, mirror):
    mirror.files[NAME] = lzma.compress(DATABASE, container)
    assert_loads(cache)
    assert not any(name.endswith(".sqlite") for name in files(cache))


def test_the_default_cache_is_tffs_and_a_relative_one_stays_readable(cache, tmp_path, monkeypatch):
    assert_loads(None)
    assert NAME in files(tmp_path / "home/.tff")
    monkeypatch.chdir(tmp_path)
    train, _ = cd.emnist.load_data(cache_dir="relative")
    monkeypatch.chdir("/")
    assert len(list(train.create_tf_dataset_from_all_clients())) == 6


@pytest.mark.parametrize("declares_length", [True, False])
def test_a_download_cut_short_never_looks_whole_and_a_retry_succeeds(
    declares_length, cache, mirror
):
    mirror.cut, mirror.declares_length = True, declares_length
    with pytest.raises(DownloadError, match=NAME):
        cd.emnist.load_data(cache_dir=cache)
    assert files(cache) <= {f"{NAME}.partial"}
    mirror.cut = False
    assert_loads(cache)


@pytest.mark.parametrize("name", ["shakespeare", "cifar100"])
def test_a_wrong_hash_leaves_nothing(name, cache, mirror):
    module = getattr(cd, name)
    mirror.files[f"{name}.sqlite.lzma"] = PACKED
    with pytest.raises(DownloadError, match=f"does not match.*{module._ARCHIVE.sha256}"):
        module.load_data(cache_dir=cache)
    assert not files(cache)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "404.*\n.*TFF_CLIENTDATA_MIRROR"),
        (b"<html>Please sign in</html>", "Could not unpack"),
        (lzma.compress(b"text"), "not hold an SQLite database"),
        (lzma.compress(DATABASE[:-4096]), "cut short"),
    ],
    ids=["missing", "page", "text", "short"],
)
def test_a_file_that_is_not_the_database_leaves_nothing(content, problem, cache, mirror):
    mirror.files = {NAME: content} if content else {}
    with pytest.raises(DownloadError, match=problem):
        cd.emnist.load_data(cache_dir=cache)
    assert not files(cache)


@pytest.mark.parametrize(("limit", "padding"), [(len(DATABASE) - 1, 0), (2 << 20, 8 << 20)])
def test_unpacking_stops_at_the_limit(limit, padding, cache, mirror, monkeypatch):
    mirror.files[NAME] = lzma.compress(DATABASE + bytes(padding), preset=0)
    small = dataclasses.replace(cd.emnist._ARCHIVE, max_bytes=limit)
    monkeypatch.setattr(cd.emnist, "_ARCHIVE", small)
    with pytest.raises(DownloadError, match=f"limit of {limit:,} bytes"):
        cd.emnist.load_data(cache_dir=cache)
    assert not files(cache)


@pytest.mark.parametrize("missing", [0, 1, 4096, len(DATABASE)])
def test_tffs_cache_is_reused_only_if_whole_and_never_changed(missing, cache, mirror):
    cache.mkdir()
    left, content = cache / "emnist_all.sqlite", DATABASE[: len(DATABASE) - missing]
    left.write_bytes(content)
    assert_loads(cache)
    assert len(mirror.requests) == (missing > 0)
    assert left.read_bytes() == content


@pytest.mark.parametrize(
    "splits",
    [{"train": {"a": []}}, {name: {"a": [{"snippets": b"x"}]} for name in SPLITS}],
    ids=["other splits", "other records"],
)
@pytest.mark.parametrize("name", [NAME, "emnist_all.sqlite"])
def test_a_database_of_other_data_names_the_file_to_remove(name, splits, cache, mirror):
    if name == NAME:
        mirror.files[NAME] = lzma.compress(database(splits), preset=0)
    else:
        cache.mkdir()
        (cache / name).write_bytes(database(splits))
    with pytest.raises(DownloadError, match="is damaged, or holds other data") as caught:
        cd.emnist.load_data(cache_dir=cache)
    (path,) = cache.rglob(name)
    assert str(caught.value).startswith(f"{path} ")
    path.unlink()
    mirror.files[NAME] = PACKED
    assert_loads(cache)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_each_step_shows_progress_on_a_terminal_only(is_terminal, cache, monkeypatch):
    screen, real = io.StringIO(), tqdm.auto.tqdm
    screen.isatty = lambda: is_terminal
    at_once = {"file": screen, "delay": 0}
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda *a, **options: real(*a, **options | at_once))
    assert_loads(cache)
    steps = f"Downloading {NAME}", f"Unpacking {NAME}", "Reading digits_only_test", "Writing"
    assert [step in screen.getvalue() for step in steps] == [is_terminal] * 4


@pytest.mark.parametrize("step", ["download", "conversion", "conversion of TFF's file"])
def test_too_little_room_is_found_before_the_work(step, cache, mirror, monkeypatch):
    free = {"download": len(PACKED) - 1, "conversion": len(DATABASE) * 3 // 2}.get(step, 999)
    if "TFF" in step:
        cache.mkdir()
        (cache / "emnist_all.sqlite").write_bytes(DATABASE)
    with monkeypatch.context() as patch, pytest.raises(DownloadError, match=r"GB are.*cache_dir"):
        usage = shutil.disk_usage(".")._replace(free=free)
        patch.setattr(shutil, "disk_usage", lambda path: usage)
        cd.emnist.load_data(cache_dir=cache)
    assert files(cache) - {"emnist_all.sqlite"} == ({NAME} if step == "conversion" else set())
    assert_loads(cache)
    assert len(mirror.requests) == {"download": 2, "conversion": 1}.get(step, 0)


def test_an_archive_put_in_the_cache_by_hand_is_used(cache, mirror):
    folder = cache / "tff_clientdata/emnist_all"
    folder.mkdir(parents=True)
    (folder / NAME).write_bytes(PACKED)
    assert_loads(cache)
    assert not mirror.requests


def test_a_store_that_lost_a_file_is_made_again_without_a_download(cache, mirror):
    assert_loads(cache)
    next(cache.rglob("shard-*")).unlink()
    assert_loads(cache)
    assert len(mirror.requests) == 1


def test_an_interrupted_conversion_does_not_look_finished(cache, monkeypatch):
    def interrupted(*arguments):
        yield from rows(*arguments)
        raise KeyboardInterrupt

    rows = tff_sqlite.Split.rows
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tff_sqlite.Split, "rows", interrupted)
        cd.emnist.load_data(cache_dir=cache)
    assert files(cache) == {NAME}
    assert_loads(cache)


def test_a_killed_loader_blocks_nobody_and_its_files_are_removed(cache, mirror):
    mirror.gate.clear()
    with start_loader(cache) as loader:
        assert mirror.asked.wait(120)
        loader.kill()
    assert files(cache)
    mirror.gate.set()
    assert_loads(cache)
    assert not [*cache.rglob("*.partial"), *cache.rglob("*.lock")]


def test_four_loaders_cause_one_download_and_none_imports_tensorflow(cache, mirror):
    mirror.gate.clear()
    loaders = [start_loader(cache) for _ in range(4)]
    for loader in loaders:
        loader.stdout.readline()  # All are loading before any can finish.
    mirror.gate.set()
    outputs = [loader.communicate(timeout=300) for loader in loaders]
    labels = [int(example["label"]) for example in SPLITS["digits_only_train"]["9"]]
    assert [out for out, _ in outputs] == [f"{labels} False\n"] * 4
    assert mirror.requests == [NAME]


def test_a_first_load_works_while_a_function_is_traced(cache):
    count = tf.function(lambda: len(cd.emnist.load_data(cache_dir=cache)[0]), autograph=False)
    assert count() == 4
