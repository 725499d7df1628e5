"""Splitting each client's examples into disjoint views."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, offsets_of, within
from tff_clientdata.sources import stored
from tff_clientdata.sources.selection import RowMap, Selection, select
from tff_clientdata.sources.shares import HeldOut, Shares, largest_remainders
from tff_clientdata.sources.source import Source

_DROPPED = -1
_CHUNK_ROWS = 1 << 18


def split_examples(
    source: Source,
    test: Shares,
    seed: seeds.Seed,
    stratify: str | int | None,
    ordered: bool,
    gap: int,
) -> list[Source]:
    """Does `ClientData.split_examples`."""
    held, seed = HeldOut(test), seeds.check_seed(seed)
    if not isinstance(gap, int | np.integer) or gap < 0 or (gap and not ordered):
        raise InputError(f"gap={gap!r} must be a count of examples, and needs ordered=True.")
    if ordered and stratify is not None:
        raise InputError("A split is ordered or stratified, not both: drop one of the two.")
    if stratify is not None:
        _check_label(select(source, stratify), stratify)
    harm = "another run would train on the examples that this one holds out"
    source.check_order(harm, "Split first and preprocess each part")
    source = stored.static(source)
    labels = None if stratify is None else select(source, stratify)
    sizes = source.sizes(source.all_positions())
    parts: list[list[RowMap]] = [[] for _ in range(len(held.shares) + 1)]
    for first, last in cuts(sizes + 1, _CHUNK_ROWS):
        positions, own = np.arange(first, last), sizes[first:last]
        keys = source.ids.keys(seeds.derive(seed, "examples") >> 64, positions)
        # Unless it has a share like any other, the first part keeps one example of every client.
        most = own if held.is_whole else np.maximum(own - 1, 0)
        counts = np.diff(np.minimum(held.counts(own, keys).cumsum(1), most[:, None]), prepend=0)
        if ordered:
            chosen = _ordered_parts(own, counts, gap)
        else:
            codes = None if labels is None else _label_codes(labels, positions)
            chosen = _random_parts(own, counts, keys, codes)
        indices, offsets = within(own), offsets_of(own)
        for part, found in enumerate(parts):
            is_own = chosen == part
            found.append(RowMap.of(np.diff(offsets_of(is_own)[offsets]), indices[is_own]))
    maps = [RowMap.joined(found) for found in parts]
    if not all(len(rows.indices) for rows in maps):
        raise InputError(
            f"test={test!r} leaves a part with no example at all: clients have at most "
            f"{sizes.max():,}. Hold out another share, or use split_clients."
        )
    step = {"step": "split_examples", "test": np.asarray(test).tolist(), "seed": seed}
    step |= {"stratify": stratify, "ordered": bool(ordered), "gap": int(gap)}
    return [Selection(source, step | {"part": part}, rows=rows) for part, rows in enumerate(maps)]


def _check_label(labels: Source, name: str | int) -> None:
    first, *others = labels.gatherer.features
    if others or first.shape not in ((), (1,)) or not first.is_fixed:
        raise InputError(f"stratify={name!r} must be one value per example, not {first}.")


def _label_codes(labels: Source, positions: np.ndarray) -> np.ndarray:
    """Returns a number for each example, which is the same for equal labels."""
    batches = (labels.gatherer.batch(chunk.columns) for chunk in labels.chunks(positions))
    column = pa.concat_arrays([batch.column(0) for batch in batches])
    encoded = (column.flatten() if pa.types.is_nested(column.type) else column).dictionary_encode()
    distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
    if (distinct != distinct).any():
        raise InputError("The stratify label is missing (NaN). Fill in or remove such examples.")
    return encoded.indices.to_numpy()


def _random_parts(
    sizes: np.ndarray, counts: np.ndarray, keys: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    """Returns each example's part.

    A client's examples with one label are a *stratum*, and are ranked by a hash of their index.
    Each part takes the next few of every stratum, so a new example moves a boundary by one at most.
    """
    noise = seeds.noise(keys.repeat(sizes), within(sizes) + 1)
    # A chunk has at most 2**18 clients, so the client and 46 bits of noise fit in one sort key.
    clients = np.arange(len(sizes)).repeat(sizes)
    line = (clients.view(np.uint64) << np.uint64(46) | noise >> np.uint64(18)).argsort()
    strata = clients
    if labels is not None:
        strata = clients * (int(labels.max(initial=0)) + 1) + labels[line]
        order = strata.argsort(kind="stable")
        line, strata = line[order], strata[order]
    firsts = np.flatnonzero(np.diff(strata, prepend=-1))
    lengths, owners = np.diff(firsts, append=len(line)), clients[firsts]
    widths, ranks = np.bincount(owners, minlength=len(sizes)), within(lengths)
    parts, left, ties = np.zeros(len(line), np.int8), lengths, noise[line[firsts]]
    for part in range(counts.shape[1], 0, -1):  # The last first: other shares do not change it.
        count = counts[:, part - 1]
        quotas = left * (count / np.maximum(sizes, 1))[owners]
        taken = largest_remainders(quotas, widths, count, seeds.mix(ties + np.uint64(part)))
        parts[line[(ranks >= 0) & (ranks < taken.repeat(lengths))]] = part
        ranks, left, sizes = ranks - taken.repeat(lengths), left - taken, sizes - count
    return parts


def _ordered_parts(sizes: np.ndarray, counts: np.ndarray, gap: int) -> np.ndarray:
    """Gives the last examples to the last part; a client with no room for gaps is not split."""
    spans = counts + gap * (counts > 0)
    if gap:
        spans[spans.sum(axis=1) >= sizes] = 0
    counts = np.minimum(counts, spans)
    lengths = np.stack([spans - counts, counts], axis=2).reshape(len(sizes), -1)
    lengths = np.column_stack([sizes - spans.sum(axis=1), lengths])
    pattern = [0, *(value for part in range(counts.shape[1]) for value in (_DROPPED, part + 1))]
    return np.repeat(np.tile(np.array(pattern, np.int8), len(sizes)), lengths.reshape(-1))
