"""Where an export is written until it is complete."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tff_clientdata.errors import InputError
from tff_clientdata.store import staging


def staged(path: Any, check: Callable[[str], None]) -> AbstractContextManager[str]:
    """Does what `staging.staged` does, given a path as the user wrote it."""
    if "://" in os.fspath(path):
        raise InputError(f"An export is written to a local path, not to {path}. Copy it after.")
    return staging.staged(os.path.expanduser(path), check)
