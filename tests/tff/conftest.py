"""Skips this folder where TFF is not installed, and ends the workers that its tests start."""

import importlib.util

import pytest

import tff_clientdata as cd

HAS_TFF = importlib.util.find_spec("tensorflow_federated") is not None


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("tensorflow_federated is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    return None if HAS_TFF else SkippedModule.from_parent(parent, path=module_path)


@pytest.fixture(scope="session", autouse=True)
def no_worker_outlives_the_tests():
    """A worker would hold this process's pipes open, so that a piped run never returned."""
    yield
    cd.federated.stop_workers()
