"""The progress bar shown on long work."""

from collections.abc import Iterable
from typing import Any


def bar(
    iterable: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None
) -> Any:
    """Returns a `tqdm` bar that appears after two seconds, in a terminal or a notebook only."""
    from tqdm.auto import tqdm

    return tqdm(
        iterable, label, total, leave=False, unit=unit, unit_scale=True, delay=2, disable=None
    )
