"""Tells from their names whether files or folders belong to different splits of a dataset."""

import os
import pathlib
import re
from collections.abc import Iterable, Iterator

from tff_clientdata.base.clutter import is_clutter

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?|hold-?out|held-?out)"
    r"|(?P<validation>val|valid|validation|dev|eval|evaluation))(?:set|data)?(?![a-z])"
)


def named(path: str) -> set[str]:
    """Returns which of `"train"`, `"test"` and `"validation"` the words of a path name."""
    return {str(match.lastgroup) for match in _SPLIT.finditer(_spaced(path))}


def mixed(paths: Iterable[str]) -> list[str]:
    """Returns a path of each split if the paths are of several splits, and otherwise none.

    One such word alone proves nothing, as in `blood_test.csv`, nor do `dev.csv` and `test.csv`
    among other clients' files. Paths are of several splits if one is named for training and
    another for something else, if all are named for splits, or if two differ only by a split's
    name, as `adult.data` and `adult.test` do.
    """
    own = {path: frozenset(named(path)) for path in paths}
    shared = frozenset.intersection(*own.values()) if own else frozenset()
    examples: dict[frozenset[str], str] = {}
    for path, names in own.items():
        examples.setdefault(names - shared, path)
    has_unnamed = examples.pop(frozenset(), None) is not None
    if len(examples) > 1 and (not has_unnamed or any("train" in names for names in examples)):
        return sorted(examples.values())
    if examples:
        unnamed = {other_words(path): path for path, names in own.items() if names == shared}
        for path, names in own.items():
            if names != shared and other_words(path) in unnamed:
                return sorted([path, unnamed[other_words(path)]])
    return []


def beside(root: str) -> Iterator[tuple[str, pathlib.Path]]:
    """Yields each split, such as `data/train/images` for `data/test/images`, and its own too."""
    path = pathlib.Path(os.path.abspath(root))
    for own in (path, *path.parents):
        if len(named(own.name)) == 1:
            for other in own.parent.glob("*"):
                names = named(other.name)
                is_twin = other_words(other.name) == other_words(own.name)
                if len(names) == 1 and is_twin and not is_clutter(other.name):
                    below = (
                        other.name if p == own.name else p for p in path.relative_to(own).parts
                    )
                    yield names.pop(), other.joinpath(*below)


def _spaced(path: str) -> str:
    """Returns a path in lower case, with a space between the words of `mnistTrain`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower()


def other_words(path: str) -> tuple[str, ...]:
    """Returns the words of a path, without its suffix, the names of splits, and `data`."""
    words = re.findall(r"[^\W_]+", _SPLIT.sub(" ", _spaced(os.path.splitext(path)[0])))
    return tuple(word for word in words if word != "data")
