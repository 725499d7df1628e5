"""Runs the contract suite on the accelerator and on the plain engine.

The plain engine is slower, so it takes a part of the pairs of test and case, which has every test
and every case. With `TFF_CLIENTDATA_PLAIN_TF=1`, it alone takes them all.
"""

import os
import zlib

import pytest

from tests.contract.model import all_cases

CASES = all_cases()
PLAIN = "TFF_CLIENTDATA_PLAIN_TF"
ONE_IN = 5


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        first = zlib.crc32(metafunc.function.__name__.encode()) % ONE_IN
        pairs = [("accelerator", name) for name in CASES]
        pairs += [("plain", name) for name in list(CASES)[first::ONE_IN]]
        pairs = [("plain", name) for name in CASES] if os.environ.get(PLAIN) == "1" else pairs
        metafunc.parametrize(("engine", "case"), pairs, indirect=True)
    elif "name" not in metafunc.fixturenames and os.environ.get(PLAIN) != "1":
        metafunc.parametrize("engine", ["accelerator", "plain"], indirect=True)


@pytest.fixture(autouse=True)
def engine(request, monkeypatch):
    name = getattr(request, "param", None)
    if name == "plain":
        monkeypatch.setenv(PLAIN, "1")
    return name


@pytest.fixture(scope="session")
def made_cases():
    return {}


@pytest.fixture
def case(request, engine, made_cases, tmp_path_factory):
    key = engine, request.param  # A ClientData keeps the traces of the engine that first read it.
    if key not in made_cases:
        made_cases[key] = CASES[request.param](tmp_path_factory.mktemp("case"))
    return made_cases[key]
