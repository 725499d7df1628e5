"""The progress bar shown on long work."""

import importlib.util
import sys
from collections.abc import Iterable
from typing import Any


def bar(
    iterable: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None
) -> Any:
    """Returns a `tqdm` bar that appears after two seconds, in a terminal or a notebook only."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
    # Without widgets, `tqdm.auto` warns, and then hides its text bar, as it is on no terminal.
    as_text = in_notebook and not importlib.util.find_spec("ipywidgets")
    tqdm = importlib.import_module("tqdm" if as_text else "tqdm.auto").tqdm
    where = {"file": sys.stdout, "disable": False} if as_text else {"disable": None}
    return tqdm(iterable, label, total, leave=False, unit=unit, unit_scale=True, delay=2, **where)
