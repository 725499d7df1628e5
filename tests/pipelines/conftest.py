import pytest


@pytest.fixture(autouse=True)
def no_step_needs_tensorflow(without_tensorflow):
    """Runs every test here with TensorFlow unimportable."""
