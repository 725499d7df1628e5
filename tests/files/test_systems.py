"""Stores work without what only Unix, or only some of its filesystems, provide."""

import os
import subprocess
import sys

import pytest

LIKE_WINDOWS = """
sys.modules["fcntl"] = sys.modules["resource"] = None
del os.O_NOFOLLOW, os.register_at_fork, mmap.MADV_WILLNEED

def refuse(event, arguments):
    if event == "ctypes.dlopen" and arguments[0] is None:
        raise TypeError("argument of type 'NoneType' is not iterable")
    if event == "open" and isinstance(arguments[0], str) and os.path.isdir(arguments[0]):
        if sys._getframe(1).f_globals["__name__"].startswith("tff_clientdata"):
            raise PermissionError(errno.EACCES, "A folder cannot be opened")
    if event == "os.remove" and os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps") as maps:
            if f"/{os.path.basename(arguments[0])}\\n" in maps.read():
                raise PermissionError(errno.EACCES, "A mapped file cannot be removed")

sys.addaudithook(refuse)
"""
WITHOUT_FLOCK = """
import fcntl

def flock(*arguments):
    raise OSError(errno.{0}, os.strerror(errno.{0}))

fcntl.flock = flock
"""
USE = """
import tff_clientdata as cd

rows = np.arange(30_000)
data = cd.from_table({"c": rows % 3, "x": rows}, "c", memory_limit=1 << 16)
old = data.save("store")
new = pickle.loads(pickle.dumps(data.subset(["1"]))).save("store", overwrite=True)
cd.verify("store")
assert old.arrays("2")["x"].tolist() == rows[2::3].tolist()
assert cd.load("store").arrays("1")["x"].tolist() == rows[1::3].tolist()
assert cd.TestClientData({"a": {"x": [1, 2]}}).arrays("a")["x"].tolist() == [1, 2]
cd.export.to_parquet(new, "rows.parquet")
del data, old, new
gc.collect()
cd.from_table({"c": [1], "x": [2]}, "c").save("store", overwrite=True)
gc.collect()
assert len(os.listdir("store")) == 5 and len(os.listdir("temporary")) <= 1
"""


KILLED_WRITER = """
import tff_clientdata as cd
from tff_clientdata import store

if not os.fork():
    with store.Writer({"x": store.Feature("int8")}, store.Target("store")):
        os.kill(os.getpid(), 9)
os.wait()
assert os.listdir("store")
"""


def run(setup, tmp_path, pytestconfig):
    imports = "import ctypes, errno, gc, mmap, os, pickle, random, sys, numpy as np"
    variables = {"PYTHONPATH": str(pytestconfig.rootpath), "TFF_CLIENTDATA_TMPDIR": "temporary"}
    command = [sys.executable, "-c", imports + setup + USE]
    options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
    return subprocess.run(command, capture_output=True, timeout=120, **options)


@pytest.mark.parametrize(
    "setup",
    [LIKE_WINDOWS, WITHOUT_FLOCK.format("ENOSYS") + KILLED_WRITER],
    ids=["Windows", "no flock"],
)
def test_a_store_is_written_replaced_and_read(setup, tmp_path, pytestconfig):
    result = run(setup, tmp_path, pytestconfig)
    assert not result.returncode, result.stderr


def test_a_filesystem_that_refuses_locks_says_what_to_do(tmp_path, pytestconfig):
    result = run(WITHOUT_FLOCK.format("ENOLCK"), tmp_path, pytestconfig)
    assert "StoreError: The filesystem of" in result.stderr and "Mount it" in result.stderr
