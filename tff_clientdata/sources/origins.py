"""What data record about how they were made.

An origin is a dict of plain values. Its `steps` list what was done, from the source to here. Its
other entries are facts about the data as they are now, so a step drops those that it makes untrue.
"""

import copy
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tff_clientdata.base.errors import InputError

Origin = dict[str, Any]

# The steps after which batches are still batches, and examples still examples.
_KEEP_ELEMENTS = {"filter_clients", "rename", "select", "split_clients", "split_examples", "subset"}
_KEEP_ELEMENTS |= {"folds", "merge_clients", "sort_examples", "train_test_client_split"}
_KEEP_ELEMENTS |= {"feature_noise", "rotation", "with_attributes", "zip"}
_KEEP_ELEMENTS |= {"filter_examples", "with_features"}
_MAX_FILES = 20


def started(kind: str, source: Any, arguments: Mapping[str, Any]) -> Origin:
    """Returns the origin of what an importer reads, with those of its arguments that were given.

    Files are recorded without their folders, which tell more of a machine than of the data.
    """
    listed = source if isinstance(source, list | tuple) else [source]
    is_files = len(listed) <= _MAX_FILES and all(isinstance(s, str | os.PathLike) for s in listed)
    names = [os.path.basename(os.path.normpath(own)) for own in listed] if is_files else None
    step = {"step": "source", "source": kind, "input": names or type(source).__name__}
    step |= {name: _plain(value) for name, value in arguments.items() if value is not None}
    return {"source": kind, "steps": [step]}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | None) else getattr(value, "__name__", str(value))


def steps(origin: Origin) -> list[dict[str, Any]]:
    """Returns the steps of an origin. What an importer recorded is the first."""
    made = {key: value for key, value in origin.items() if key != "hierarchies"}  # They are large.
    return origin.get("steps") or [{"step": "source", **made}]


def after(origin: Origin, step: dict[str, Any], untrue: Collection[str] = ()) -> Origin:
    """Returns the origin after one more step, without the facts that it has made `untrue`."""
    kept = {key: value for key, value in origin.items() if key not in untrue}
    return kept | {"steps": [*steps(origin), step]}


def partitioned(origin: Origin, partitioner: dict[str, Any]) -> Origin:
    """Returns the origin whose last step, an import or a repartition, used this partitioner."""
    return _amended(origin, partitioner=partitioner) | {"partitioner": partitioner}


def _amended(origin: Origin, **facts: Any) -> Origin:
    """Returns an origin whose last step records some more."""
    *earlier, last = steps(origin)
    return origin | {"steps": [*earlier, last | facts]}


def until_partitioned(own: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns `all_steps` up to the first with a partitioner. They identify the table it read."""
    every = list(all_steps(own))
    return every[: next((at + 1 for at, step in enumerate(every) if "partitioner" in step), 0)]


def all_steps(own: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields some steps, and those of the `parts` that any of them joined."""
    for step in own:
        for part in step.get("parts", ()):
            yield from all_steps(part)
        yield step


def drawn(origin: Origin) -> Origin:
    """Returns the origin of a temporary copy of examples that came in a random order."""
    return _amended(origin, random_order=True)


def kept(origin: Origin) -> Origin:
    """Returns the origin of a saved copy, whose order is the same for every later run."""
    origin = copy.deepcopy(origin)
    for step in all_steps(origin.get("steps", [])):
        step.pop("random_order", None)
    return origin


def check_not_drawn(origin: Origin, harm: str, remedy: str) -> None:
    """Raises, naming `harm` and `remedy`, if the next run would have another order."""
    for step in all_steps(steps(origin)):
        if step.get("random_order"):
            raise InputError(
                f"These examples were copied from a {step['step']} step that gives them in a "
                f"random order, so {harm}. {remedy}, give the shuffle a seed, or save(path) once."
            )


def check_no_overlap(origin: Origin) -> None:
    """Raises if the examples are windows that share readings, which a split would leak."""
    for step in all_steps(steps(origin)):
        if _overlaps(step):
            raise InputError(
                f"These examples are windows of {step['size']} that overlap, so the same readings "
                "would be in training and test windows. Split first, with split_examples(..., "
                "ordered=True), and make the windows of each part. Or split by clients, or pass a "
                "group= whose values share no readings."
            )


def check_no_dealt_overlap(own: list[dict[str, Any]]) -> None:
    """Raises if these steps gave windows that share readings to different clients."""
    for at, step in enumerate(own):
        for part in step.get("parts", ()):
            check_no_dealt_overlap(part)
        is_dealt = step["step"] == "repartition" and step["partitioner"]["name"] != "Grouped"
        if is_dealt and any(map(_overlaps, all_steps(own[:at]))):
            raise InputError(
                "repartition has dealt windows that overlap to these clients, so the same readings "
                "would be in training and test clients. Split first, and make and repartition the "
                "windows of each part. Or use partition.Grouped, or pass a group=, whose values "
                "share no readings."
            )


def _overlaps(step: dict[str, Any]) -> bool:
    return bool(step["step"] == "windows" and step["stride"] < step["size"])


def check_unbatched(own: list[dict[str, Any]], user: str) -> None:
    """Raises if these steps end in batches, each of which `user` would count as one example."""
    last = next(
        step for step in reversed(own) if "parts" in step or step["step"] not in _KEEP_ELEMENTS
    )
    for part in last.get("parts", ()):
        check_unbatched(part, user)
    if last.get("batched"):
        raise InputError(
            f"{user} counts examples, but a function has batched these, so each batch would count "
            "as one. Pass the data from before batch(...), or unbatch() them. Rows that "
            "batch(n, drop_remainder=True) packs are examples."
        )


def name_of(fn: object) -> str:
    """Returns what a step records of a user's function."""
    return str(getattr(fn, "__name__", type(fn).__name__))
