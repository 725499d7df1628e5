"""Client ids that people typed, where one client may be spelled in several ways."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc


def composed(ids: pa.Array) -> pa.Array:
    """Returns text in Unicode's composed form (NFC), in which `é` has only one spelling."""
    return _normalized(ids, "NFC")


def look_alikes(ids: pa.Array, ignore_spaces: bool) -> list[str]:
    """Returns two of these distinct ids that differ only in case, width, spaces or a last stop."""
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


def _normalized(text: pa.Array, form: str) -> pa.Array:
    if not pc.string_is_ascii(text).false_count:
        return text
    encoded = text.dictionary_encode()
    distinct = [unicodedata.normalize(form, own) for own in encoded.dictionary.to_pylist()]  # type: ignore[arg-type]
    return pa.array(distinct, text.type).take(encoded.indices)
