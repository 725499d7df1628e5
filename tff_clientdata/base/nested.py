"""Element structures: dicts and tuples, nested to any depth, with anything else as a leaf."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Path = tuple[Any, ...]
_MAPPINGS = (dict, Mapping)  # The first is much the faster to check.


def is_namedtuple(value: Any) -> bool:
    """Tells whether `value` is an instance of a named tuple class."""
    return isinstance(value, tuple) and hasattr(value, "_fields")


def children(structure: Any) -> Iterable[tuple[Any, Any]] | None:
    """Returns a container's `(key, child)` pairs in its own order, or `None` for a leaf."""
    if isinstance(structure, _MAPPINGS):
        return structure.items()
    if isinstance(structure, tuple):
        return enumerate(structure)
    return None


def rebuild(like: Any, values: Iterable[Any]) -> Any:
    """Returns a container of the type and keys of `like` that holds `values`."""
    if isinstance(like, tuple):
        return type(like)(*values) if is_namedtuple(like) else tuple(values)
    pairs = zip(like, values, strict=True)
    return type(like)(pairs) if type(like).__name__ == "OrderedDict" else dict(pairs)


def items(structure: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields every leaf with its path. Dicts go in insertion order, unlike in `tf.nest`."""
    pairs = children(structure)
    if pairs is None:
        yield path, structure
        return
    for key, child in pairs:
        yield from items(child, (*path, key))


def leaves(structure: Any) -> list[Any]:
    """Returns the leaves in the order of `items`."""
    return [leaf for _, leaf in items(structure)]


def map_leaves(fn: Callable[..., Any], structure: Any, *others: Any) -> Any:
    """Applies `fn` to each leaf, and to those under the same keys in `others`."""
    pairs = children(structure)
    if pairs is None:
        return fn(structure, *others)
    return rebuild(structure, [map_leaves(fn, v, *[o[k] for o in others]) for k, v in pairs])


def at(structure: Any, path: Iterable[Any]) -> Any:
    """Returns what these keys lead to."""
    return functools.reduce(operator.getitem, path, structure)


def arranged(structure: Any, paths: Any) -> Any:
    """Returns `paths`, a nest whose leaves are lists of keys, with what each leads to instead."""
    return map_leaves(functools.partial(at, structure), paths)


def numbered(structure: Any) -> Any:
    """Returns the structure with each leaf replaced by its place among the leaves."""
    return pack(structure, itertools.count())


def pack(structure: Any, values: Iterable[Any]) -> Any:
    """Returns `structure` with its leaves replaced by `values`: the inverse of `leaves`."""
    return packer(structure)(iter(values))


def packer(structure: Any) -> Callable[[Iterator[Any]], Any]:
    """Returns `pack` for one structure, taking an iterator, to be called many times."""
    pairs = children(structure)
    if pairs is None:
        return next
    packers = [packer(child) for _, child in pairs]
    return lambda values: rebuild(structure, [pack_child(values) for pack_child in packers])


def path_name(path: Path) -> str:
    """Returns a leaf's path as users write it, such as `image` or `meta/0`."""
    return "/".join(map(str, path)) or "value"


def check_nested_equal(
    nested_x: Any, nested_y: Any, eq_fn: Callable[[Any, Any], Any] = operator.eq
) -> None:
    """Checks that two nests of dicts, lists and tuples are equal. Key order does not matter.

    Args:
        nested_x: A nest.
        nested_y: Another.
        eq_fn: Compares two leaves; where it returns an array, all of it must be true.

    Raises:
        TypeError: If two containers differ in type, and are not both mappings.
        ValueError: If the structures, or two leaves, differ.
    """
    _check_equal(nested_x, nested_y, eq_fn, ())


def _check_equal(x: Any, y: Any, eq_fn: Callable[[Any, Any], Any], path: Path) -> None:
    where = f" at {path_name(path)}" if path else ""
    nested_x, nested_y = (isinstance(v, Mapping | list | tuple) for v in (x, y))
    if nested_x != nested_y:
        raise ValueError(f"The structures differ{where}: {x!r} and {y!r}.")
    if not nested_x:
        equal = eq_fn(x, y)
        equal = equal.numpy() if hasattr(equal, "numpy") else equal
        if not (equal.all() if hasattr(equal, "all") else equal):
            raise ValueError(f"The values differ{where}: {x!r} != {y!r}.")
        return
    if type(x) is not type(y) and not (isinstance(x, Mapping) and isinstance(y, Mapping)):
        raise TypeError(f"The types differ{where}: {type(x).__name__} and {type(y).__name__}.")
    keys_x, keys_y = (v.keys() if isinstance(v, Mapping) else range(len(v)) for v in (x, y))
    if set(keys_x) != set(keys_y):
        raise ValueError(f"The structures differ{where}: keys {list(keys_x)} and {list(keys_y)}.")
    for key in keys_x:
        _check_equal(x[key], y[key], eq_fn, (*path, key))
