import sys

import pytest


@pytest.fixture(autouse=True)
def without_tensorflow(monkeypatch):
    """Makes importing TensorFlow fail, even where another test has imported it."""
    monkeypatch.setitem(sys.modules, "tensorflow", None)
