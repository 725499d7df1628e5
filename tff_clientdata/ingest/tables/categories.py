"""Columns whose values stand for classes: the dtype `"category"`, and Hugging Face's ClassLabel."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import limits
from tff_clientdata.ingest.tables import spellings
from tff_clientdata.ingest.tables.chunk import CELLS
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.scalars import Rule, Scalars, Where, plain

_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts the names of classes: by value if all are numbers, and otherwise as text."""
    found = sorted(names)
    return sorted(found, key=float) if all(map(_NUMBER.fullmatch, found)) else found


class Categories(Scalars):
    """A column whose values become the numbers of their classes, or -1 where they are missing."""

    def __init__(self, name: str, key: str, options: Options) -> None:
        """`key` is the name in `dtypes`: the column's own, or that of a struct around it."""
        super().__init__(name, "string", options)
        self._listed = options.classes.get(key)
        # Classes whose order is given, by the source or by a training set, are numbered first.
        self._ordered = dict.fromkeys(options.first_classes.get(name, ()))
        self._found: set[str] = set()

    @property
    def evidence(self) -> int:
        return len(self._ordered) + len(self._found)

    def declare(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self._ordered.update(dict.fromkeys(classes))

    def declare_dictionary(self, dictionary: pa.Array, is_ordered: bool) -> None:
        """Adds all of a categorical column's classes, including those that no row has."""
        names = self._names(dictionary).drop_null().to_pylist()
        self._ordered.update(dict.fromkeys(names if is_ordered else ()))
        self._found.update(names)

    def observe(self, given: pa.Array, where: Where) -> None:
        self._array = self._names(given)
        names = self._array.unique().drop_null().to_pylist()
        self._found.update(names)
        if self._listed is not None:
            for name in sorted(set(names).difference(self._listed))[:1]:
                row = where(pc.index(self._array, name).as_py())
                raise self._refusal(
                    f"holds {name[:80]!r} in {row}, which is not among {list(self._listed[:20])}",
                    f"Add it to the classes, or pass missing=[{name[:80]!r}] if it means none",
                )
        elif len(self._found) > limits.MAX_LEVELS:
            raise self._refusal(f"has over {limits.MAX_LEVELS:,} classes", "Keep it as 'string'")

    def _names(self, given: pa.Array) -> pa.Array:
        """Returns the name of each value's class, or null."""
        values = plain(given)
        try:
            if self.classes and pa.types.is_integer(values.type):
                numbers = pc.if_else(pc.less(values, 0), None, values)
                return pa.array(self.classes, pa.large_string()).take(numbers)
            if pa.types.is_floating(values.type):
                values = pc.if_else(pc.is_nan(values), None, values)
            text = (values.storage if values.type == CELLS else values).cast(pa.large_string())
        except pa.ArrowException as error:
            raise self._refusal(f"cannot name classes ({error})", "Change dtypes=") from error
        if self._options.strip or (values.type == CELLS and self._options.strip is None):
            text = pc.utf8_trim_whitespace(text)
        is_missing = pc.is_in(text, pa.array(["", *self._options.missing_cells], text.type))
        text = spellings.composed(text.fill_null("")) if values.type == CELLS else text
        return pc.if_else(pc.or_kleene(is_missing, values.is_null()), None, text)

    def rule(self, conventions: set[str]) -> Rule:
        others = in_order(self._found.difference(self._ordered))
        return Rule("int64", classes=self._listed or (*self._ordered, *others))

    def convert(self, rule: Rule) -> pa.Array:
        names, self._array = self._array, None
        numbers = pc.index_in(names, pa.array(rule.classes, pa.large_string()))
        return numbers.fill_null(-1).cast(pa.int64())

    def knowledge(self) -> list[Any]:
        return [list(self._ordered), sorted(self._found)]

    def learn(self, knowledge: list[Any]) -> None:
        self._ordered.update(dict.fromkeys(knowledge[0]))
        self._found.update(knowledge[1])
