"""The pooled dataset: its order, and reading it from several processes."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute import input_ops

import tff_clientdata as cd
from tests.contract.cases import backends
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import shards, values

CLIENTS, SIZE = 30, 7


@pytest.fixture(scope="module", params=["store", "files"])
def data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooled")
    if request.param == "files":
        return backends.case_file_per_user(folder).data
    arrays = {str(c): {"y": np.arange(c * SIZE, (c + 1) * SIZE)} for c in range(CLIENTS)}
    return cd.TestClientData(arrays).save(folder / "store")


def labels(*datasets):
    return sorted(int(y) for d in datasets for example in d for y in np.ravel(example["y"]))


def everything(data):
    return list(range(data.client_sizes().sum()))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 2**16 + 1])
def test_an_unseeded_order_is_a_permutation(count):
    data = cd.ClientData.from_clients_and_tf_fn(range(count), tf.data.Dataset.from_tensors)
    order = next(iter(data.create_tf_dataset_from_all_clients().batch(count + 1)))
    assert sorted(order.numpy()) == list(range(count))


def test_unseeded_orders_differ(data):
    pools = (data.create_tf_dataset_from_all_clients() for _ in range(6))
    assert len({tuple(int(example["y"]) for example in pool) for pool in pools}) > 1


@pytest.fixture(scope="module")
def tailed(tmp_path_factory):
    """Many tiny clients, some with a long example, and one that is cut across shards."""
    sizes = np.array([1] * 40 + [9000] + [0, 1, 2, 3] * 300)
    rows = np.arange(sizes.sum())
    text = values.objects(b"%d," % y * (100_000 if y < 40 else y % 3) for y in rows)
    tokens = values.objects(np.arange(y, y + y % 4) for y in rows)
    arrays = {
        f"{c:04}": {"y": rows[own], "text": text[own], "tokens": tokens[own]}
        for c, own in enumerate(np.split(rows, sizes.cumsum()[:-1]))
    }
    spec = {"y": tf.TensorSpec([], tf.int64), "text": tf.TensorSpec([], tf.string)}
    data = cd.TestClientData(arrays, spec | {"tokens": tf.TensorSpec([None], tf.int64)})
    with mock.patch.object(shards, "SHARD_BYTES", 1):
        data = data.save(tmp_path_factory.mktemp("tailed") / "store", memory_limit=1 << 18)
    assert (
        source_of(data).store.manifest.splits_clients
        and len(source_of(data).store.manifest.shards) > 10
    )
    return data


def columns(batches):
    batches = list(batches)
    return {key: tf.concat([b[key] for b in batches], 0).numpy().tolist() for key in ("y", "text")}


@pytest.mark.parametrize("split", [False, True])
def test_clients_of_any_size_come_in_order_and_resume(tailed, split, tmp_path):
    view = tailed.subset(tailed.client_ids[:30:-1])
    view = view.split_examples(0.4)[1].filter_clients(min_examples=1) if split else view
    clients = [view.arrays(i) for i in np.random.RandomState(3).permutation(view.client_ids)]
    expected = {key: [v for own in clients for v in own[key].tolist()] for key in clients[0]}
    pooled = view.create_tf_dataset_from_all_clients(3).ragged_batch(1000)
    tokens = [row for batch in pooled for row in batch["tokens"].to_list()]
    assert tokens == [row.tolist() for row in expected.pop("tokens")]
    iterator = iter(pooled)
    for start in range(0, len(tokens), 1000):
        path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
        tf.train.Checkpoint(iterator=(resumed := iter(pooled))).read(path)
        assert columns(resumed) == {key: column[start:] for key, column in expected.items()}
        next(iterator)


def test_a_view_of_long_examples_holds_few_at_a_time(tailed, tmp_path):
    iterator = iter(tailed.subset(tailed.client_ids[:40]).create_tf_dataset_from_all_clients(0))
    size = len(next(iterator)["text"].numpy())
    tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 10 * size


def auto_sharded(make):
    """What `tf.distribute` gives each of two hosts, which build the dataset separately."""
    return [input_ops.auto_shard_dataset(make().batch(4), 2, host) for host in range(2)]


def test_hosts_share_a_seeded_pool(data):
    def make():
        return data.create_tf_dataset_from_all_clients(seed=1)

    assert labels(*auto_sharded(make)) == everything(data)
    assert labels(make().shard(2, 0), make().shard(2, 1)) == everything(data)


@pytest.mark.parametrize("unseeded", ["clients", "examples"])
def test_hosts_cannot_shard_orders_that_differ(data, unseeded):
    def make():
        if unseeded == "clients":
            return data.create_tf_dataset_from_all_clients()
        return data.preprocess(lambda d: d.shuffle(9)).create_tf_dataset_from_all_clients(seed=1)

    with pytest.raises(tf.errors.OpError, match="a_seed_or_num_shards"):
        labels(*auto_sharded(make))
    with pytest.raises(cd.InputError, match="num_shards"):
        make().batch(4).prefetch(1).shard(2, 0)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    with pytest.raises(cd.InputError, match="num_shards"):
        make().with_options(options)


def test_hosts_share_an_unseeded_pool_by_clients(data):
    shuffled = data.preprocess(lambda d: d.shuffle(9))
    own = [shuffled.create_tf_dataset_from_all_clients(num_shards=2, shard_index=i) for i in (0, 1)]
    distributed = [input_ops.auto_shard_dataset(d, 2, i) for i, d in enumerate(own)]
    assert labels(*distributed) == everything(data)
    with pytest.raises(cd.InputError, match="shard_index=2"):
        data.create_tf_dataset_from_all_clients(num_shards=2, shard_index=2)


def test_one_host_distributes_an_unseeded_pool(data):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    pooled = data.create_tf_dataset_from_all_clients().batch(4)
    assert labels(strategy.experimental_distribute_dataset(pooled)) == everything(data)


@pytest.fixture(scope="module")
def dispatcher():
    service = tf.data.experimental.service
    server = service.DispatchServer(service.DispatcherConfig(job_gc_check_interval_ms=100))
    config = service.WorkerConfig(server.target.split("://")[1], heartbeat_interval_ms=100)
    workers = [service.WorkerServer(config) for _ in range(2)]
    yield server
    for each in (*workers, server):
        each._stop()


@pytest.mark.parametrize("seed", [None, 1])
def test_the_data_service_gives_each_example_once(data, dispatcher, seed):
    service = tf.data.experimental.service
    distribute = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target)
    pooled = data.create_tf_dataset_from_all_clients(seed)
    assert labels(pooled.apply(distribute)) == everything(data)


def test_the_data_service_shares_many_steps_of_many_shards(tailed, dispatcher):
    service = tf.data.experimental.service
    distribute = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target)
    pooled = tailed.select(["y", "text"]).create_tf_dataset_from_all_clients().batch(500)
    assert sorted(columns(pooled.apply(distribute))["y"]) == everything(tailed)


@pytest.mark.parametrize("size", [-3, 1 << 50])
def test_a_damaged_size_is_an_error(size, tmp_path):
    cd.from_table({"c": [0] * 12345 + [1], "y": np.arange(12346)}, "c", path=tmp_path)
    (index,) = tmp_path.glob("clients-*")
    index.chmod(0o644)
    index.write_bytes(index.read_bytes().replace(*(np.int64(n).tobytes() for n in (12345, size))))
    with pytest.raises(cd.StoreError, match="damaged"):
        list(cd.load(tmp_path).create_tf_dataset_from_all_clients())
