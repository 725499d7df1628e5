"""Cohorts, in every form, and pooled batches hold the examples that each `ClientData` has."""

import numpy as np
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import plain, unstack
from tff_clientdata.base import nested
from tff_clientdata.sources.source import source_of


def everyone(case, **options):
    ids = list(case.expected)
    return next(cd.cohorts(case.data, lambda _: ids, [3], batch_size=2, **options))


def flat(batches):
    return [example for batch in batches for example in unstack(batch)]


def nonzero(value):
    """Returns an example's values without what padding and densifying add."""
    if isinstance(value, tf.SparseTensor):
        value = value.values
    value = getattr(value, "flat_values", getattr(value, "values", value))
    value = value.numpy() if tf.is_tensor(value) else value
    items = np.asarray(value, object if type(value) is bytes else None).reshape(-1).tolist()
    return [repr(item) for item in items if item]


def essence(batch, index):
    def pick(leaf):
        if isinstance(leaf, tf.SparseTensor):
            return leaf.values.numpy()[leaf.indices.numpy()[:, 0] == index]
        return leaf[index]

    return {path: nonzero(pick(leaf)) for path, leaf in nested.items(batch)}


def size(batch):
    leaf = nested.leaves(batch)[0]
    return int(leaf.dense_shape[0] if isinstance(leaf, tf.SparseTensor) else leaf.shape[0])


def essences(batches):
    return [[essence(batch, index) for index in range(size(batch))] for batch in batches]


def test_unshuffled_batches(case):
    cohort = everyone(case, shuffle=False)
    assert {i: flat(batches) for i, batches in cohort} == case.expected
    assert cohort.num_examples.tolist() == [len(own) for own in case.expected.values()]


def test_shuffled_batches_are_those_of_a_saved_copy(case, tmp_path):
    found = [flat(batches) for _, batches in everyone(case, epochs=2)]
    for own, expected in zip(found, case.expected.values(), strict=True):
        assert sorted(map(repr, map(sorted, map(dict.items, own)))) == sorted(
            map(repr, map(sorted, map(dict.items, expected * 2)))
        )
    copy = case.data.save(tmp_path / "copy")
    cohort = next(cd.cohorts(copy, lambda _: copy.client_ids, [3], batch_size=2, epochs=2))
    assert [flat(batches) for _, batches in cohort] == found


def test_a_cap_picks_real_examples(case):
    whole = [flat(batches) for _, batches in everyone(case, max_examples=1)]
    assert [flat(batches) for _, batches in everyone(case, max_examples=1)] == whole
    for own, expected in zip(whole, case.expected.values(), strict=True):
        assert len(own) == min(1, len(expected)) and all(example in expected for example in own)


def test_stacked(case):
    cohort = everyone(case)
    features, mask = cohort.stacked()
    for index, (_, batches) in enumerate(cohort):
        real = nested.map_leaves(lambda stack, i=index: stack[i][mask[i]], features)
        assert essences([real]) == [[e for batch in essences(batches) for e in batch]]
        for found, example in zip(unstack(real), flat(batches), strict=True):
            for path, feature in nested.items(source_of(case.data).features):
                assert not feature.is_fixed or found[path] == example[path]


def test_datasets(case):
    cohort = everyone(case, epochs=2, max_examples=5)
    datasets = cohort.datasets()
    assert all(dataset.element_spec == datasets[0].element_spec for dataset in datasets)
    for dataset, (_, batches) in zip(datasets, cohort, strict=True):
        assert len(dataset) == len(batches)
        if all(feature.is_fixed for feature in nested.leaves(source_of(case.data).features)):
            assert [*map(plain, dataset)] == [*map(plain, batches)]
        else:
            assert essences(dataset) == essences(batches)


def test_pooled_batches(case):
    expected = [example for own in case.expected.values() for example in own]
    assert flat(cd.pooled_batches(case.data, 4, shuffle=False)) == expected
    shuffled = flat(cd.pooled_batches(case.data, 4, seed=0))
    assert len(shuffled) == len(expected) and all(example in shuffled for example in expected)
