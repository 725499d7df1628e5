"""The built wheel works away from the checkout, and the build files say what it needs."""

import os
import pathlib
import re
import subprocess
import sys
import zipfile

import pytest

import tff_clientdata as cd
from tff_clientdata.base import lazy

ROOT = pathlib.Path(__file__).parents[1]


def test_the_wheel_imports_a_csv_file_and_reads_a_client(tmp_path):
    def run(*arguments, folder=tmp_path):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        options = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}
        return subprocess.run([sys.executable, *arguments], check=True, **options).stdout

    pytest.importorskip("hatchling")
    run("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, folder=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"py.typed", "LICENSE"} <= {os.path.basename(name) for name in wheel.namelist()}
    (tmp_path / "table.csv").write_text("user,y\nann,1\nbo,2\nann,3\n")
    run("-m", "tff_clientdata", "import", "table.csv", "store", "--client-column", "user")
    program = """
import tff_clientdata as cd
print(cd.__file__, [int(e["y"]) for e in cd.load("store").create_tf_dataset_for_client("ann")])"""
    assert run("-c", program) == f"{tmp_path}/site/tff_clientdata/__init__.py [1, 3]\n"


def test_every_public_name_loads():
    assert all(getattr(cd, name) is not None for name in cd.__all__)
    assert {"zip", "federated", "from_table"} <= set(dir(cd))


def test_a_missing_extra_gives_the_command_that_installs_it():
    with pytest.raises(ImportError, match=r'pip install "\.\[all\]"'):
        lazy.require("a_package_that_is_not_installed")


def test_every_requirement_has_a_floor():
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = sum(project["optional-dependencies"].values(), project["dependencies"])
    bounded = {re.match(r"[\w-]+", line)[0] for line in wanted if re.match(r"[\w-]+[>=]=", line)}
    assert {re.match(r"[\w-]+", line)[0] for line in wanted} == bounded


def test_bazel_gives_each_suite_the_folders_that_it_imports_from():
    suites = []
    rules = {
        "load": lambda *names: None,
        "glob": lambda patterns: [path for pattern in patterns for path in ROOT.glob(pattern)],
        "py_library": lambda **rule: None,
        "py_test": lambda **rule: suites.append(rule),
    }
    exec((ROOT / "BUILD").read_text(), rules)  # Bazel's language is a subset of Python.
    assert suites
    for suite in suites:
        code = "\n".join(path.read_text() for path in (ROOT / suite["args"][0]).rglob("*.py"))
        imported = set(re.findall(r"^ *(?:from|import) (\w+)", code, re.MULTILINE))
        given = {path.relative_to(ROOT).parts[0] for path in suite["srcs"]} | {"tff_clientdata"}
        assert code and {name for name in imported if (ROOT / name).is_dir()} <= given
