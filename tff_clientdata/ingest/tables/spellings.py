"""Client ids that people typed, where one client may be spelled in several ways."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc


def composed(ids: pa.Array) -> pa.Array:
    """Returns text in Unicode's composed form (NFC), in which `é` has only one spelling."""
    return _normalized(ids, "NFC")


class Spellings:
    """The distinct ids of a table, among which to look for two that may be one client."""

    def __init__(self) -> None:
        self._parts: list[pa.Array] = []
        self._added = 0

    def add(self, ids: pa.Array) -> None:
        """Takes in some rows' ids. Memory grows with the clients, and not with the rows."""
        self._parts.append(ids.unique())
        self._added += len(self._parts[-1])
        if self._added > 4 * len(self._parts[0]) + (1 << 20):
            self._parts, self._added = [self._distinct()], 0

    def look_alikes(self, ignore_spaces: bool) -> list[str]:
        """Returns two ids that differ only in case, width, spaces or a last full stop, or none."""
        ids = self._distinct()
        folded = pc.utf8_lower(_normalized(ids, "NFKC"))
        if pc.string_is_ascii(folded).false_count:  # Such as a space of no width.
            folded = pc.replace_substring_regex(folded, r"\p{Cf}", "")
        if ignore_spaces and pc.match_substring_regex(folded, r"\s").true_count:
            folded = pc.utf8_trim_whitespace(pc.replace_substring_regex(folded, r"\s+", " "))
        if pc.ends_with(folded, ".").true_count:
            folded = pc.replace_substring_regex(folded, r"(\pL)\.$", r"\1")
        if folded.equals(ids):
            return []
        values, counts = folded.value_counts().flatten()
        shared = values.filter(pc.greater(counts, 1))
        return ids.filter(pc.equal(folded, shared[0]))[:2].to_pylist() if len(shared) else []

    def _distinct(self) -> pa.Array:
        return pa.chunked_array(self._parts, pa.large_string()).unique()


def _normalized(text: pa.Array, form: str) -> pa.Array:
    if not pc.string_is_ascii(text).false_count:
        return text
    encoded = text.dictionary_encode()
    distinct = [unicodedata.normalize(form, own) for own in encoded.dictionary.to_pylist()]  # type: ignore[arg-type]
    return pa.array(distinct, text.type).take(encoded.indices)
