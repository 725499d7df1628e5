"""What data record about how they were made.

An origin is a dict of plain values. Its `steps` list what was done, from the source to here. Its
other entries are facts about the data as they are now, so a step drops those that it makes untrue.
"""

from collections.abc import Collection, Iterator
from typing import Any

Origin = dict[str, Any]


def steps(origin: Origin) -> list[dict[str, Any]]:
    """Returns the steps of an origin. What an importer recorded is the first."""
    made = {key: value for key, value in origin.items() if key != "hierarchies"}  # They are large.
    return origin.get("steps") or [{"step": "source", **made}]


def after(origin: Origin, step: dict[str, Any], untrue: Collection[str] = ()) -> Origin:
    """Returns the origin after one more step, which makes the facts in `untrue` so."""
    kept = {key: value for key, value in origin.items() if key not in untrue}
    return kept | {"steps": [*steps(origin), step]}


def all_steps(own: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields some steps, and those of the `parts` that any of them joined."""
    for step in own:
        for part in step.get("parts", ()):
            yield from all_steps(part)
        yield step


def name_of(fn: object) -> str:
    """Returns what a step records of a user's function."""
    return str(getattr(fn, "__name__", type(fn).__name__))
