"""Generated specs survive a store, and generated chains of views equal a model of them."""

import collections
import itertools
import os
import random

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import examples, plain, unstack
from tff_clientdata import store, tfdata
from tff_clientdata.base import nested
from tff_clientdata.store import feature, shards, values
from tff_clientdata.tfdata import steps

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 24)))
DTYPES = sorted(feature.DTYPES)
Pair = collections.namedtuple("Pair", "left right")


def random_feature(rng, dtype):
    kind = rng.choice(["dense", "dense", "dense", "ragged", "sparse"])
    shape = [rng.choice([None, None, 0, 1, 2, 3]) for _ in range(rng.randrange(4))]
    if kind == "dense":
        return store.Feature(dtype, None if rng.random() < 0.1 else tuple(shape))
    if kind == "sparse":
        return store.Feature(dtype, (rng.choice([None, 4]), *shape[:1]), kind)
    rank = rng.randrange(3)
    shape = (*[None] * (rank + 1), *shape[:1])
    return store.Feature(dtype, shape, kind, rank, rng.choice(["int32", "int64"]))


def random_element(rng, dtypes, depth=2):
    kind = rng.choice([dict, collections.OrderedDict, tuple, Pair, None]) if depth else None
    if kind is None:
        return random_feature(rng, next(dtypes))
    children = [random_element(rng, dtypes, depth - 1) for _ in range(2)]
    if kind in (tuple, Pair):
        return tuple(children) if kind is tuple else Pair(*children)
    return kind(zip(rng.sample(["z", "a/b", "", "é", "0"], 2), children, strict=True))


def random_array(rng, dtype, shape):
    shape = [rng.randrange(4) if size is None else size for size in shape]
    count = int(np.prod(shape))
    if dtype == "string":
        return values.objects(rng.randbytes(rng.randrange(5)) for _ in range(count)).reshape(shape)
    kind = feature.numpy_dtype(dtype)
    raw = bytes(b & 1 if dtype == "bool" else b for b in rng.randbytes(count * kind.itemsize))
    return np.frombuffer(raw, kind).reshape(shape)


def random_example(rng, f):
    shape = [None] * rng.randrange(3) if f.shape is None else f.shape
    if f.kind == "sparse":
        present = random_array(rng, "bool", shape)
        indices = np.argwhere(present)
        items = random_array(rng, f.dtype, [len(indices)])
        return store.SparseValue(indices, items, np.array(present.shape, np.int64))
    if not f.ragged_rank:
        return random_array(rng, f.dtype, shape)
    count, lengths = rng.randrange(3), []
    for _ in range(f.ragged_rank):
        lengths.append(np.array([rng.randrange(3) for _ in range(count)], np.int64))
        count = int(lengths[-1].sum())
    flat = random_array(rng, f.dtype, [count, *shape[f.ragged_rank + 1 :]])
    return store.RaggedValue(flat, tuple(lengths))


def random_column(rng, f, size):
    if f.is_fixed:
        return random_array(rng, f.dtype, [size, *f.shape])
    return values.objects(random_example(rng, f) for _ in range(size))


def assert_every_path_gives(data, expected):
    assert data.client_ids == list(expected)
    assert data.client_sizes().tolist() == [len(own) for own in expected.values()]
    traced = tf.function(
        data.serializable_dataset_fn, input_signature=[tf.TensorSpec([], "string")]
    )
    for client_id, own in expected.items():
        assert unstack(data.arrays(client_id)) == own
        assert examples(data.create_tf_dataset_for_client(client_id)) == own
        assert examples(traced(client_id)) == own
    assert_the_pool_gives(data, expected)


def assert_the_pool_gives(data, expected):
    order = np.random.RandomState(0).permutation(list(expected.keys())).tolist()
    pooled = examples(data.create_tf_dataset_from_all_clients(0))
    assert pooled == [example for client_id in order for example in expected[client_id]]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_federation_survives_save_and_load(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    # Small limits give what large stores have: many shards, cut clients, and steps of each kind.
    monkeypatch.setattr(shards, "SHARD_BYTES", rng.choice([1, 3000, 1 << 20]))
    monkeypatch.setattr(shards, "BLOCK_BYTES", rng.choice([1, 200, 1 << 20]))
    monkeypatch.setattr(steps, "STEP_BYTES", rng.choice([1, 500, 1 << 20]))
    monkeypatch.setattr(steps, "WORTH_A_CALL", rng.choice([0, 1 << 20, 1 << 20]))
    element = random_element(rng, itertools.islice(itertools.cycle(DTYPES), 3 * seed, None))
    clients = {
        f"c{number}": nested.map_leaves(lambda f, n=size: random_column(rng, f, n), element)
        for number, size in enumerate(rng.choices([0, 1, 2, 5], k=5))
    }
    expected = {client_id: unstack(arrays) for client_id, arrays in clients.items()}
    with store.Writer(element, store.Target(tmp_path / "first")) as writer:
        for client_id, arrays in clients.items():
            writer.append(store.to_batch(element, arrays), [len(expected[client_id])])
        writer.commit(list(clients))
    # Through TensorFlow and back, so that both conversions are checked.
    cd.load(tmp_path / "first").preprocess(lambda d: d).save(tmp_path / "second")
    data = cd.load(tmp_path / "second")
    assert repr(data.element_type_structure) == repr(tfdata.spec_of(element))
    assert_every_path_gives(data, expected)
    if seed % 4 == 0 and max(map(len, expected.values())) > 1:
        train = data.split_examples(1, ordered=True)[0]
        assert_every_path_gives(train, {i: own[:-1] or own for i, own in expected.items()})
    if seed % 4 == 2 and max(map(len, expected.values())) > 1:
        ids, count = rng.sample(list(expected), 5), rng.choice([2, 5])
        whole = cd.concatenate([data.subset(ids[number::count]) for number in range(count)])
        test = cd.zip({"b": whole, "a": data}).split_examples(1, ordered=True)[1].select("b")
        last = {i: expected[i][1:][-1:] for i in test.client_ids}
        assert_every_path_gives(
            test,
            {i: [{("b", *k): v for k, v in e.items()} for e in own] for i, own in last.items()},
        )
    if seed % 4 == 1:
        unsized = data.preprocess(lambda d: d.filter(lambda *_: True))
        under_b = {
            i: [{("b", *k): v for k, v in e.items()} for e in own] for i, own in expected.items()
        }
        assert_the_pool_gives(cd.zip({"b": unsized, "a": data}).select("b"), under_b)


def apply_random_view(rng, data, model):
    """Returns a view, and the same thing done to `model`: by id, a list of dicts of numbers."""
    ids, keys = list(model), list(data.element_type_structure)
    step = rng.choice(
        ["subset", "split", "filter", "select", "examples", "map", "zip", "concatenate"]
    )
    if step == "subset":
        kept = rng.sample(ids, rng.randint(max(1, len(ids) - 2), len(ids)))
        return data.subset(kept), {i: model[i] for i in kept}
    if step == "split" and len(ids) > 2:
        train, test = data.split_clients(1, rng.randrange(9))
        return train, {i: own for i, own in model.items() if i not in test.client_ids}
    if step == "filter" and any(model.values()):
        return data.filter_clients(min_examples=1), {i: own for i, own in model.items() if own}
    if step == "select":
        kept = rng.sample(keys, rng.randint(1, len(keys)))
        return data.select(kept), {
            i: [{k: e[k] for k in kept} for e in own] for i, own in model.items()
        }
    if step == "examples" and max(map(len, model.values())) > 1:
        train = data.split_examples(1, ordered=True)[0]
        return train, {i: own[:-1] or own for i, own in model.items()}
    if step == "map":
        mapped = data.preprocess(lambda d: d.map(lambda e: {k: v + 1 for k, v in e.items()}))
        return mapped, {
            i: [{k: v + 1 for k, v in e.items()} for e in own] for i, own in model.items()
        }
    if step == "zip":
        zipped = cd.zip({"left": data, "right": data.subset(ids[::-1])}).select("right")
        return zipped.preprocess(lambda d: d.map(lambda e: e["right"])), model
    if step == "concatenate" and len(ids) > 1:
        parts = [ids[1::2], ids[::2]]
        return cd.concatenate(map(data.subset, parts)), {
            i: model[i] for part in parts for i in part
        }
    return data, model


@pytest.mark.parametrize("seed", SEEDS)
def test_any_chain_of_views_equals_its_model(seed, tmp_path):
    rng, row = random.Random(seed), itertools.count(step=100)
    model = {
        f"c{number}": [{key: np.int64(next(row)) for key in "cab"} for _ in range(size)]
        for number, size in enumerate(rng.choices([0, 1, 2, 4], k=6))
    }
    arrays = {
        i: {k: np.array([e[k] for e in own], np.int64) for k in "cab"} for i, own in model.items()
    }
    data = cd.TestClientData(arrays)
    data = data.save(tmp_path / "store") if seed % 3 else data
    for _ in range(rng.randint(2, 4)):
        data, model = apply_random_view(rng, data, model)
    expected = {client_id: list(map(plain, own)) for client_id, own in model.items()}
    assert_every_path_gives(data, expected)
    saved = data.save(tmp_path / "saved")
    assert {client_id: unstack(saved.arrays(client_id)) for client_id in model} == expected
