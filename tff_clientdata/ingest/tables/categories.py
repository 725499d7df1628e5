"""Columns whose values stand for classes: the dtype `"category"`, and Hugging Face's ClassLabel."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import limits
from tff_clientdata.ingest.tables import notation, spellings
from tff_clientdata.ingest.tables.chunk import CELLS
from tff_clientdata.ingest.tables.options import Options, number_name
from tff_clientdata.ingest.tables.scalars import Rule, Scalars, Where, is_text, plain

_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")
_AS_WRITTEN = ""  # In place of a rule's decimal mark, for text that is not read as values.


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts the names of classes: by value if all are numbers, and otherwise as text."""
    found = sorted(names)
    return sorted(found, key=float) if all(map(_NUMBER.fullmatch, found)) else found


class Categories(Scalars):
    """A column whose values become the numbers of their classes, or -1 where they are missing.

    Text that would be read as numbers or booleans is classed by value, so `1.0` is the class `1`.
    """

    def __init__(self, name: str, key: str | None, options: Options) -> None:
        """`key` is the name in `dtypes`, if any: the column's own, or a struct's around it."""
        super().__init__(name, "string", options)
        self._listed = None if key is None else options.classes.get(key)
        # Classes whose order is given, by the source or by a training set, are numbered first.
        self._ordered = dict.fromkeys(options.first_classes.get(name, ()))
        self._found: set[str] = set()  # The names of values that are not text.
        self._spelled: set[str] = set()  # Text, whose meaning depends on the whole column.
        self._where: Where = str
        # Unless a dtype says otherwise, integers count through a training set's named classes.
        self._numbered: dict[str, str | None] = {}
        if key is None and not any(map(_NUMBER.fullmatch, self._ordered)):
            self._numbered = {str(at): own for at, own in enumerate([None, *self._ordered], -1)}

    @property
    def evidence(self) -> int:
        return super().evidence + len(self._ordered) + len(self._found) + len(self._spelled)

    def declare(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self._ordered.update(dict.fromkeys(classes))

    def declare_dictionary(self, dictionary: pa.Array, is_ordered: bool) -> None:
        """Adds all of a categorical column's classes, including those that no row has."""
        self.observe(dictionary, str)
        if is_ordered:
            self._ordered.update(dict.fromkeys(self._array.drop_null().to_pylist()))

    def observe(self, given: pa.Array, where: Where) -> None:
        self._array, self._where = self._text(given), where
        distinct = self._array.unique().drop_null()
        if given.type == CELLS or is_text(given.type):
            self._types.add("cells" if given.type == CELLS else "text")
            self._cells.survey(distinct.cast(pa.string()))
            self._spelled.update(distinct.to_pylist())
        elif len(distinct):
            self._types.add("typed")
            self._found.update(distinct.to_pylist())
        if max(map(len, (self._found, self._spelled))) > limits.MAX_LEVELS + len(
            self._listed or ()
        ):
            raise self._refusal(f"has over {limits.MAX_LEVELS:,} classes", "Keep it as 'string'")

    def _text(self, given: pa.Array) -> pa.Array:
        """Returns each value as text, or null."""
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
        if pa.types.is_floating(given.type) or pa.types.is_decimal(given.type):
            encoded = text.dictionary_encode()
            names = [*map(number_name, encoded.dictionary.to_pylist())]
            text = pa.array(names, text.type).take(encoded.indices)
        if self._options.strip or (values.type == CELLS and self._options.strip is None):
            text = pc.utf8_trim_whitespace(text)
        is_missing = pc.is_in(text, pa.array(["", *self._options.missing_cells], text.type))
        text = spellings.composed(text.fill_null("")) if values.type == CELLS else text
        return pc.if_else(pc.or_kleene(is_missing, values.is_null()), None, text)

    def rule(self, conventions: set[str]) -> Rule:
        kinds = self._seen.keys() & {"word", "date", "code", "huge", "bool", "number"}
        has_values = bool(kinds or self._found) or "word_if_alone" not in self._seen
        mark = None
        if self._is_untyped and has_values and kinds in (set(), {"bool"}, {"number"}):
            mark = notation.decimal(self._name, self._seen, self._options.decimal, conventions)
        rule = Rule("int64", mark or _AS_WRITTEN)
        names = self._names([*self._found, *self._spelled], rule)
        others = in_order({name for name in names if name and name not in self._ordered})
        return rule._replace(classes=self._listed or (*self._ordered, *others))

    def _names(self, texts: list[str], rule: Rule) -> list[str | None]:
        """Returns the class that each of these texts stands for, or `None` if it is missing."""
        names: dict[str, str | None] = {}
        if rule.decimal != _AS_WRITTEN:
            cells = list(set(texts).difference(self._found, self._ordered, self._listed or ()))
            values = self._cells.numbers(pa.array(cells, pa.string()), rule.decimal, pa.string())
            name_of = str.lower if "bool" in self._seen else number_name
            missing = {number_name(str(number)) for number in self._options.missing_numbers}
            for cell, value in zip(cells, values.to_pylist(), strict=True):
                name = value and name_of(value)
                names[cell] = None if name in missing else name
        found = [names.get(text, text) for text in texts]
        return found if self.classes else [own and self._numbered.get(own, own) for own in found]

    def convert(self, rule: Rule) -> pa.Array:
        encoded, self._array = self._array.dictionary_encode(), None
        names = pa.array(self._names(encoded.dictionary.to_pylist(), rule), pa.large_string())
        numbers = pc.index_in(names, pa.array(rule.classes, names.type))
        if unlisted := names.filter(numbers.is_null()).drop_null().to_pylist():
            name = min(unlisted, key=lambda own: bool(_NUMBER.fullmatch(own)))  # A word says more.
            row = self._where(pc.index(names.take(encoded.indices), name).as_py())
            raise self._refusal(
                f"holds {name[:80]!r} in {row}, which is not among {list(rule.classes[:20])}",
                f"Add it to the classes, or pass missing=[{name[:80]!r}] if it means none",
            )
        return numbers.take(encoded.indices).fill_null(-1).cast(pa.int64())

    def knowledge(self) -> list[Any]:
        return [super().knowledge(), [*self._ordered], sorted(self._found), sorted(self._spelled)]

    def learn(self, knowledge: list[Any]) -> None:
        evidence, ordered, found, spelled = knowledge
        super().learn(evidence)
        self._ordered.update(dict.fromkeys(ordered))
        self._found.update(found)
        self._spelled.update(spelled)
