"""How often each token occurs, from which a vocabulary is chosen."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.analysis import features
from tff_clientdata.analysis.tally import Tally, counted
from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import bulk, stored
from tff_clientdata.sources.source import Source
from tff_clientdata.store.flat import flatten

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_Tokenize = Callable[[str], Iterable[Any]]
_TOKENIZED_BYTES = 1 << 20  # Tokens as Python objects take many times the room of their text.


def token_counts(
    data: ClientData,
    feature: str | int,
    tokenize: _Tokenize | None = None,
    max_per_client: int | None = None,
    top: int | None = None,
) -> dict[Any, int]:
    """Returns `{token: count}`, the most common first, and equally common ones in sorted order.

    It reads the feature once. Memory grows with the distinct tokens, and not with the text.

    Args:
        data: Any `ClientData`. For a vocabulary, pass the training clients alone.
        feature: Text, lists of texts, or integers, which are counted as they are.
        tokenize: From one text to its tokens, which are text or integers; `str.split` by default.
        max_per_client: The most that one client adds to a token's count. With 1, a count is the
            number of clients that use the token, so that nobody's private words make the top.
        top: How many tokens to return; all by default.
    """
    name = features.find(data, feature, "feature")
    cap = arguments.optional_integer("max_per_client", max_per_client)
    top = arguments.optional_integer("top", top)
    found = features.by_name(data)[name]
    if found.kind == "image" or not (found.dtype == "string" or "int" in found.dtype):
        raise InputError(f"feature must hold text or integers, but {name!r} is {found}.")
    if tokenize is not None and not (callable(tokenize) and found.dtype == "string"):
        raise arguments.refusal("tokenize", "a function, and the feature text", tokenize)
    pieces = _tokens(stored.with_known_text(features.only(data, [name])), name, tokenize)
    tally = Tally()
    for table in (counted(own) for own, _ in pieces) if cap is None else _capped(pieces, cap):
        tally.add(table)
    if (total := tally.total()) is None:
        return {}
    order = pc.sort_indices(total, [("count", "descending"), ("value", "ascending")])
    return dict(zip(*total.take(order[:top]).to_pydict().values(), strict=True))


def _capped(pieces: Iterable[tuple[pa.Array, np.ndarray]], cap: int) -> Iterator[pa.Table]:
    """Yields the capped counts of clients, each once all of its tokens are seen."""

    def capped(table: pa.Table | None) -> Iterator[pa.Table]:
        if table is not None:
            counts = pc.min_element_wise(table["count"], cap)
            yield pa.table({"value": table["value"], "count": counts})

    unfinished, last = Tally(), -1
    for tokens, owners in pieces:
        start, stop = owners.searchsorted(last, "right"), owners.searchsorted(owners[-1])
        unfinished.add(counted(tokens[:start], owners[:start]))
        if owners[-1] != last:
            yield from capped(unfinished.total())
            yield from capped(counted(tokens[start:stop], owners[start:stop]))
            unfinished, last = Tally(), owners[-1]
            unfinished.add(counted(tokens[stop:], owners[stop:]))
    yield from capped(unfinished.total())


def _tokens(
    source: Source, name: str, tokenize: _Tokenize | None
) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yields one or more tokens at a time, in order, and the position of each one's client."""
    (feature,), kinds = source.gatherer.features, set()
    for clients, batch in bulk.batches(source, "Counting"):
        values, counts = flatten(feature, batch.column(0))["values"]
        clients = clients.repeat(counts * feature.parts[0].width)
        step = len(values) * _TOKENIZED_BYTES // (values.nbytes + 1) + 1
        for at in range(0, len(values), step):
            tokens, owners = values[at : at + step], clients[at : at + step]
            if feature.dtype == "string":
                try:
                    texts = tokens.cast(pa.large_string())
                except pa.ArrowInvalid:
                    raise InputError(f"The feature {name!r} is not UTF-8 text.") from None
                tokens, places = _split(texts) if tokenize is None else _tokenized(texts, tokenize)
                owners = owners[places]
            if len(tokens):
                kinds.add(tokens.type)
                if len(kinds) > 1:
                    raise InputError(f"tokenize must return one kind of token, not {kinds}.")
                yield tokens, owners


def _split(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns the words of some texts, and which text each is from."""
    # Arrow would make a word of trailing spaces, and it makes one of an empty text.
    lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    is_word = pc.not_equal(lists.flatten(), "")
    return lists.flatten().filter(is_word), lists.value_parent_indices().filter(is_word).to_numpy()


def _tokenized(texts: pa.Array, tokenize: _Tokenize) -> tuple[pa.Array, np.ndarray]:
    """Does `_split` with a user's function."""
    lists = []
    for tokens in map(tokenize, texts.to_pylist()):
        # Iterating over text would count its letters, and over a dict its keys.
        if isinstance(tokens, str | bytes) or hasattr(tokens, "keys") or not np.iterable(tokens):
            raise arguments.refusal("What tokenize returns", "a list of tokens", tokens)
        lists.append(tokens if type(tokens) is list else np.asarray([*tokens], object).tolist())
    try:
        flat = pa.array(list(itertools.chain.from_iterable(lists)))
        if flat.null_count or pa.types.is_nested(flat.type):
            raise TypeError(f"found {flat[:3].to_pylist()}")
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"tokenize must return a list of texts or integers: {error}") from error
    return flat, np.arange(len(lists)).repeat(list(map(len, lists)))
