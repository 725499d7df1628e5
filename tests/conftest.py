import importlib.metadata
import os
import pathlib
import sys
import tempfile
import types

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
_CACHE = tempfile.TemporaryDirectory(prefix="test-cache-")
os.environ.update(
    TFF_CLIENTDATA_CACHE=_CACHE.name,
    FLWR_TELEMETRY_ENABLED="0",
    HF_DATASETS_OFFLINE="1",
    NO_GCE_CHECK="true",
    SPARK_LOCAL_IP="127.0.0.1",
    MPLBACKEND="Agg",
)


def pytest_report_header():
    return [
        f"tensorflow {own.version}" for own in importlib.metadata.distributions(name="tensorflow")
    ]


def pytest_make_parametrize_id(val, argname):
    # Serialized messages differ between processes, and parallel workers must agree on test ids.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's files, which are not part of this project."""
    folder = os.environ.get("TFF_CLIENTDATA_TEST_DATA")
    if not folder:
        pytest.skip("TFF_CLIENTDATA_TEST_DATA is not set")
    return pathlib.Path(folder)


@pytest.fixture
def without_tensorflow(monkeypatch):
    """Makes importing TensorFlow fail, even where another test has imported it."""
    monkeypatch.setitem(sys.modules, "tensorflow", None)


@pytest.fixture
def pauses(monkeypatch):
    """Skips the waits between a download's tries, and lists how long each would have been."""
    asked = []
    monkeypatch.setattr("tenacity.nap.time", types.SimpleNamespace(sleep=asked.append))
    return asked
