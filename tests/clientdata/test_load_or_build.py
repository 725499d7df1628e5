import os
import subprocess
import sys

import pytest

import tff_clientdata as cd

ROWS = {"user": ["a", "b"], "x": [1, 2]}
RACER = """
import os, sys, time
import tff_clientdata as cd

def build():
    with open("builds", "a") as log:
        log.write("x")
    while len(os.listdir("started")) < 3:
        time.sleep(0.01)
    if os.path.getsize("builds") == 1:
        os._exit(9)
    return cd.TestClientData({"a": {"pid": [os.getpid()]}})

open(f"started/{os.getpid()}", "w").close()
print(cd.load_or_build("new/store", build).arrays("a")["pid"])
"""


def test_one_process_builds_and_another_takes_over_if_it_dies(tmp_path):
    (tmp_path / "started").mkdir()
    environment = os.environ | {"PYTHONPATH": os.path.dirname(cd.__path__[0])}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", RACER], **options) for _ in range(3)]
    dead, *printed = sorted(racer.communicate()[0] for racer in racers)
    assert sorted(racer.returncode for racer in racers) == [0, 0, 9]
    assert not dead and printed[0] == printed[1] and (tmp_path / "builds").read_text() == "xx"
    assert os.listdir(tmp_path / "new") == ["store"]


def test_a_build_may_write_the_store_itself(tmp_path):
    whole = cd.load_or_build(
        tmp_path / "a", lambda: cd.from_table(ROWS, "user", path=tmp_path / "a")
    )
    assert (
        whole.client_ids == cd.load_or_build(tmp_path / "a", pytest.fail).client_ids == ["a", "b"]
    )


def test_a_failed_build_leaves_nothing_and_other_files_are_refused_first(tmp_path):
    with pytest.raises(TypeError, match=r"NoneType, as the result of build\(\)"):
        cd.load_or_build(tmp_path / "s", lambda: None)
    assert not os.listdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="not a store"):
        cd.load_or_build(tmp_path, pytest.fail)
