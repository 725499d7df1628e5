"""Giving the `"category"` columns of splits that stand side by side one list of classes."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.ingest import splits
from tff_clientdata.ingest.tables import categories, paths
from tff_clientdata.ingest.tables.chunk import Chunk, Keep
from tff_clientdata.ingest.tables.columns import ColumnSurvey
from tff_clientdata.ingest.tables.options import Options

_Read = Callable[[Any, Keep], Iterator[Chunk]]


def with_shared_classes(options: Options, source: Any, read: _Read) -> Options:
    """Lists the classes of a source's categories, if other splits stand beside it.

    The training split's classes come first, and then the others, as for folders of images. So
    `test.csv` gets the numbers of `train.csv`, although it may lack some classes.

    Args:
        options: How to read the source and the other splits.
        source: Anything, of which only a path or a list of paths has splits beside it.
        read: Reads another source of the same kind.
    """
    dtypes = dict(options.dtypes or {})
    names = [n for n, dtype in dtypes.items() if dtype == "category" and n not in options.classes]
    beside = _splits_beside(source) if names else {}
    if not splits.mixed(own[0] for own in beside.values()):
        return options
    training: dict[str, list[str]] = {}
    others: dict[str, list[str]] = {}
    for (split, _), own in sorted(beside.items(), key=lambda item: item[0][0] != "train"):
        # Text that is a class in training, such as 1.10 or NA, is not a number in other splits.
        known = {name: tuple(classes) for name, classes in training.items() if split != "train"}
        try:
            found = _classes(own, names, options.with_classes(known), read)
        except MissingFileError:
            continue
        except InputError as error:
            if split != "train" or os.path.abspath(next(_paths(source))) == own[0]:
                continue  # Its own import says what is wrong with it.
            raise InputError(
                f"Classes are numbered as in the training split beside the source, {own[0]}, which "
                f"cannot be read: {error} Or list the classes: dtypes={{{names[0]!r}: [...]}}."
            ) from error
        for name, classes in found.items():
            (training if split == "train" else others).setdefault(name, []).extend(classes)
    first = {name: dict.fromkeys(training.get(name, ())) for name in {**training, **others}}
    return options.with_classes(
        {
            name: (*own, *categories.in_order({*others.get(name, ())}.difference(own)))
            for name, own in first.items()
        }
    )


def _paths(source: Any) -> Iterator[str]:
    given = source if isinstance(source, list | tuple) else [source]
    if len(given) and paths.is_path(given[0]):
        yield from (os.path.expanduser(own) for own in given if paths.is_path(own))


def _splits_beside(source: Any) -> dict[tuple[str, str], Any]:
    """Returns the paths of each split, its own too, by the split's kind and its name."""
    found: dict[tuple[str, str], dict[str, None]] = {}
    for own in _paths(source):
        for split, other in splits.beside(own):
            if other.suffix == os.path.splitext(own)[1] and other.is_dir() == os.path.isdir(own):
                name = "/".join(part for part in other.parts if splits.named(part))
                found.setdefault((split, name), {})[str(other)] = None
    return {key: list(found[key]) for key in sorted(found)}


def _classes(source: list[str], names: list[str], options: Options, read: _Read) -> dict[str, Any]:
    """Returns the classes of those of these columns that a source has."""

    def keep(name: str) -> bool:
        return any(f"{own}/".startswith(f"{name}/") or name.startswith(f"{own}/") for own in names)

    survey = ColumnSurvey(options, lambda path: keep(nested.path_name(path)))
    for chunk in read(source if len(source) > 1 else source[0], keep):
        survey.observe_chunk(chunk)
    leaves = survey.plan(set())
    return {nested.path_name(leaf.path): leaf.rule.classes for leaf in leaves if leaf.rule.classes}
