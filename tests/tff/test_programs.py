"""Whole programs, each in a process of its own."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]


def run(*arguments):
    """Returns only once nothing, a worker included, holds the program's output open."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_learns_the_same_by_id_and_leaves_no_worker():
    pattern = r"accuracy (\S+), loss (\S+) by id; accuracy (\S+), loss (\S+) by dataset"
    rounds = [[*map(float, r)] for r in re.findall(pattern, run("-m", "examples.tff_fedavg"))]
    assert len(rounds) == 5
    for metrics in rounds:
        assert metrics[:2] == pytest.approx(metrics[2:], abs=2e-4)
    assert rounds[-1][1] < rounds[0][1]


OURS, THEIRS = "from tff_clientdata import TestClientData", "import tensorflow_federated as tff"


@pytest.mark.parametrize("imports", [(OURS, THEIRS), (THEIRS, OURS)], ids=["ours", "theirs"])
def test_isinstance_holds_whichever_is_imported_first(imports):
    check = "print(isinstance(TestClientData({'a': [1]}), tff.simulation.datasets.ClientData))"
    assert run("-c", "\n".join([*imports, check])) == "True\n"


def test_without_tff_the_error_has_the_install_command():
    program = """
import sys, tff_clientdata as cd
sys.modules["tensorflow_federated"] = None
try:
    cd.federated
except ImportError as error:
    print(error)
"""
    assert re.search(r'pip install .*"\.\[tff\]"', run("-c", program))
