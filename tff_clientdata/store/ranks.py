"""Giving client ids their positions in text order."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow
from tff_clientdata.store.ids import as_text


def dictionary_identity(keys: pa.Array) -> object:
    """Returns what is equal for ids of one type that, if they have a dictionary, share it."""
    if not pa.types.is_dictionary(keys.type):
        return keys.type
    words = keys.dictionary
    return keys.type, words.offset, len(words), [b and b.address for b in words.buffers()]


def number(keys: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct ids, sorted as text, and each row's position among them."""
    groups = [_encode(list(alike)) for _, alike in itertools.groupby(keys, dictionary_identity)]
    ids, ranks = union([ids for ids, _, _ in groups])
    clients, at = np.empty(sum(map(len, keys)), np.int32), 0
    for (_, used, chunks), rank in zip(groups, ranks, strict=True):
        by_code = np.empty(len(used), np.int32)
        by_code[used] = rank
        for codes in chunks:
            by_code.take(codes, out=clients[at : at + len(codes)], mode="clip")
            at += len(codes)
    return ids, clients


def _encode(keys: list[pa.Array]) -> tuple[pa.Array, np.ndarray, list[np.ndarray]]:
    """Returns the ids in alike arrays, a mask of the codes in use, and each row's code."""
    if pa.types.is_integer(keys[0].type):
        low, high = pc.min_max(pa.chunked_array(keys)).as_py().values()
        if high - low < sum(map(len, keys)) and high < 2**63:  # They can be their own codes.
            codes = [arrow.to_numpy(chunk).astype(np.int64, copy=False) for chunk in keys]
            codes = [own - low for own in codes] if low else codes
            used = np.zeros(high - low + 1, bool)
            for own in codes:
                used[own] = True
            return as_text(used.nonzero()[0] + low), used, codes
    if not pa.types.is_dictionary(keys[0].type):
        keys = pa.chunked_array(keys).dictionary_encode().chunks
        used = np.ones(len(keys[0].dictionary), bool)
    else:  # Only the entries in use count: there may be far more.
        used = np.zeros(len(keys[0].dictionary), bool)
        for chunk in keys:
            used[arrow.to_numpy(chunk.indices)] = True
    ids = as_text(keys[0].dictionary if used.all() else keys[0].dictionary.take(used.nonzero()[0]))
    return ids, used, [arrow.to_numpy(chunk.indices) for chunk in keys]


def union(id_sets: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Returns the distinct ids of some sets, sorted, and where each set's ids are among them."""
    ids = id_sets[0] if len(id_sets) == 1 else pa.concat_arrays(id_sets)
    if _ascends(ids):
        ranks = np.arange(len(ids), dtype=np.int32)
    else:
        if len(id_sets) == 1:  # Its ids are most likely distinct, and then need no hashing.
            ids, ranks = _sort(ids)
        if len(id_sets) > 1 or not _ascends(ids):
            encoded = pa.concat_arrays(id_sets).dictionary_encode()
            ids, ranks = _sort(encoded.dictionary)
            ranks = ranks[arrow.to_numpy(encoded.indices)]
    return ids, np.split(ranks, np.cumsum(list(map(len, id_sets)))[:-1])


def _ascends(ids: pa.Array) -> bool:
    return pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py()


def _sort(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    by_text = arrow.to_numpy(pc.sort_indices(ids))
    ranks = np.empty(len(ids), np.int32)
    ranks[by_text] = np.arange(len(ids), dtype=np.int32)
    return ids.take(arrow.from_numpy(by_text)), ranks
