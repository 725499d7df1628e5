"""Choosing the engine: the accelerator where it is known to work, and otherwise the plain one."""

import functools
import logging
import os
from typing import Any

import tensorflow as tf

from tff_clientdata.base.errors import InputError
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.engine import Engine
from tff_clientdata.tfdata.specs import SpecLayout

PLAIN_VARIABLE = "TFF_CLIENTDATA_PLAIN_TF"
TESTED_VERSIONS = ("2.14", "2.22")
"""The accelerator uses private parts of TensorFlow. List a version once all tests pass on it."""

_PLAIN = Engine()


def engine() -> Engine:
    """Returns the engine to make datasets with."""
    check_process()
    return _fastest() if os.environ.get(PLAIN_VARIABLE, "0") in ("", "0") else _PLAIN


def check_process() -> None:
    """Raises in a process that was forked after TensorFlow had started, where a read would hang."""
    if _first_process() != os.getpid():
        raise InputError(
            "This process was forked after TensorFlow had started, so it lacks its threads "
            'and would hang. Start it with "spawn" (multiprocessing_context="spawn" in a '
            "DataLoader), or call save(path) first and read the store's arrays, which needs no "
            "TensorFlow."
        )


_first_process = functools.cache(os.getpid)


@functools.cache
def _fastest() -> Engine:
    version = tf.__version__
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS or "dev" in version:
        reason = f"is tested on TensorFlow {' and '.join(TESTED_VERSIONS)}, and this is {version}"
    else:
        try:
            from tff_clientdata.tfdata.accel import Accelerator

            return Accelerator()
        except Exception as error:  # A private name that has changed can raise anything.
            reason = f"could not be loaded ({error!r})"
    logging.getLogger("tff_clientdata").warning(
        "tff_clientdata's accelerator %s. Datasets give the same results, but start more slowly. "
        "Set %s=1 to hide this message.",
        reason,
        PLAIN_VARIABLE,
    )
    return _PLAIN


def wrap(dataset: Any, layout: SpecLayout | None = None) -> ClientDataset:
    """Returns any dataset as the engine's, declaring `layout`, which must fit it, as its spec."""
    return engine().datasets.of(dataset, layout)
