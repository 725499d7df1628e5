import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.ingest.sources import serialized_example, write_groups

SPEC = {
    "user": tf.TensorSpec([], tf.string),
    "n": tf.TensorSpec([], tf.int16),
    "tokens": tf.TensorSpec([None], tf.int32),
    "halves": tf.TensorSpec([2, None], tf.int64),
    "pairs": tf.TensorSpec([None, 1, 2], tf.int64),
    "tags": tf.SparseTensorSpec([None], tf.int64),
    "r": tf.RaggedTensorSpec([None, None], tf.int64, 1),
}


def example(user, n):
    values = list(range(2 * (n % 3)))
    ragged = {"r/ragged_flat_values": values, "r/ragged_row_lengths_0": [0, len(values)]}
    return serialized_example(
        user=[user], n=[n], tokens=values, halves=values, pairs=values, tags=values, **ragged
    )


@pytest.fixture
def groups(tmp_path):
    made = [[example(b"u%d" % (20 - i), n) for n in range(1 + i * i)] for i in range(12)]
    write_groups(tmp_path / "a-00001-of-00002.gz", made[5:], "GZIP")
    write_groups(tmp_path / "a-00000-of-00002.gz", made[:5], "GZIP")
    return made


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
def test_without_a_spec_groups_are_numbered_and_serialized(tmp_path, groups, memory_limit):
    data = cd.from_dataset_grouper(tmp_path / "a-*", memory_limit=memory_limit)
    assert data.client_ids == [f"{i:02}" for i in range(12)]
    assert [data.arrays(client).tolist() for client in data.client_ids] == groups


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
def test_a_spec_decodes_and_a_feature_names_the_clients(tmp_path, groups, memory_limit):
    pattern = tmp_path / "a-*"
    data = cd.from_dataset_grouper(pattern, SPEC, id_feature="user", memory_limit=memory_limit)
    assert dict(data.element_type_structure) == SPEC and len(data) == 12
    for i, group in enumerate(groups):
        arrays = data.arrays(f"u{20 - i}")
        lists = [list(range(2 * (n % 3))) for n in range(len(group))]
        assert arrays["n"].tolist() == list(range(len(group)))
        assert [row.tolist() for row in arrays["tokens"]] == lists
        assert [row.to_dense().tolist() for row in arrays["tags"]] == lists
        assert [row.to_list() for row in arrays["r"]] == [[[], row] for row in lists]
        assert [row.shape for row in arrays["pairs"]] == [(len(row) // 2, 1, 2) for row in lists]
        assert [row.ravel().tolist() for row in arrays["pairs"]] == lists
        halves = [[row[: len(row) // 2], row[len(row) // 2 :]] for row in lists]
        assert [row.tolist() for row in arrays["halves"]] == halves


@pytest.mark.parametrize(
    ("spec", "id_feature", "message"),
    [
        (SPEC, "n", "several values"),
        (SPEC, "tokens", "id_feature must"),
        (None, "user", "id_feature must"),
        ({"absent": tf.TensorSpec([], tf.int64)}, None, "absent"),
        ({"n": tf.TensorSpec([], tf.bool)}, None, "cannot hold"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(tmp_path, groups, spec, id_feature, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_dataset_grouper(tmp_path / "a-*", spec, id_feature=id_feature)


def test_damaged_and_foreign_files_are_named(tmp_path):
    file = write_groups(tmp_path / "a", [[example(b"u", 1)]] * 2)
    whole = file.read_bytes()
    for content in (whole[:-5], whole[:30] + b"?" + whole[31:]):
        file.write_bytes(content)
        with pytest.raises(cd.InputError, match="a is damaged"):
            cd.from_dataset_grouper(file)
    with tf.io.TFRecordWriter(str(file)) as writer:
        writer.write(example(b"u", 1))
    with pytest.raises(cd.InputError, match="not from Dataset Grouper"):
        cd.from_dataset_grouper(file)


def test_missing_shards_are_refused_unless_the_others_were_chosen(tmp_path, groups):
    assert len(cd.from_dataset_grouper(tmp_path / "a-00000-*")) == 5
    (tmp_path / "a-00001-of-00002.gz").unlink()
    with pytest.raises(cd.InputError, match=r"a-00001-of-00002\.gz is missing.*list"):
        cd.from_dataset_grouper(tmp_path / "a-*")
    assert len(cd.from_dataset_grouper(list(tmp_path.glob("a-*")))) == 5
