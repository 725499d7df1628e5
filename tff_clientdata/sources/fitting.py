"""Whether a client's features fit the declared ones."""

from collections.abc import Iterator, Mapping
from typing import Any

from tff_clientdata.base import nested
from tff_clientdata.base.errors import SpecMismatchError
from tff_clientdata.store import Feature


def fits(found: Feature, declared: Feature) -> bool:
    """Tells whether a feature is the declared one, except in sizes that are declared as `None`."""

    def form(feature: Feature) -> tuple[Any, ...]:
        kind = "dense" if feature.kind == "image" else feature.kind
        return feature.dtype, kind, feature.ragged_rank, feature.row_splits_dtype

    if form(found) != form(declared) or declared.shape is None:
        return form(found) == form(declared)
    if found.shape is None or len(found.shape) != len(declared.shape):
        return False
    return all(size in (None, own) for own, size in zip(found.shape, declared.shape, strict=True))


def check_fits(found: Any, declared: Any, client_id: Any) -> None:
    """Raises `SpecMismatchError` unless a client's element fits the declared one."""
    for difference in differences(found, declared, fits):
        elements = (nested.map_leaves(str, element) for element in (found, declared))
        raise mismatch(f"Client {client_id!r}", difference, *elements)


def mismatch(client: str, difference: Any, found: Any, declared: Any) -> SpecMismatchError:
    """Returns the error for one of the `differences` of a client's element."""
    path, own, expected = difference
    return SpecMismatchError(
        f"{client} does not have the declared spec: at {nested.path_name(path)!r} it has {own}, "
        f"and {expected} is declared. Its element_spec is {found}, and the declared one is "
        f"{declared}. Make the clients agree or, if sizes vary, pass element_type_structure= "
        "with None for them."
    )


def differences(found: Any, declared: Any, leaf_fits: Any, path: nested.Path = ()) -> Iterator[Any]:
    """Yields each path at which two elements differ, and what each has there. Order is ignored."""
    ours, theirs = nested.children(found), nested.children(declared)
    if ours is None and theirs is None:
        if not leaf_fits(found, declared):
            yield path, found, declared
    elif ours is None or theirs is None or _container(found) != _container(declared):
        yield path, found, declared
    else:
        own, expected = dict(ours), dict(theirs)
        for key in {**expected, **own}:
            if key in own and key in expected:
                yield from differences(own[key], expected[key], leaf_fits, (*path, key))
            else:
                yield (*path, key), own.get(key, "nothing"), expected.get(key, "nothing")


def _container(structure: Any) -> tuple[bool, Any]:
    return isinstance(structure, Mapping), getattr(structure, "_fields", None)
