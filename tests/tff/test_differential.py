"""Each name that TFF also has, run beside TFF's own on generated inputs.

A scenario is a function of a library. `agree` runs it with both: the results must be equal or, if
TFF raises, this library must raise something that the same `except` clause catches.
"""

import collections
import inspect
import operator
import sqlite3
import types

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from tensorflow_federated.python.learning import tensor_utils
from tensorflow_federated.python.simulation.datasets import (
    client_data,
    sql_client_data,
    sql_client_data_utils,
)

import tff_clientdata as cd
from tests.clientdata.databases import database
from tests.contract.model import examples

HOSTED = ["celeba", "cifar100", "emnist", "shakespeare", "stackoverflow"]
NOT_PROVIDED = ["flair", "gldv2", "inaturalist"]
PUBLIC = [name for name in dir(tff.simulation.datasets) if name[0] != "_"]
THEIRS = types.SimpleNamespace(
    **{n: v for n in PUBLIC if not inspect.ismodule(v := getattr(tff.simulation.datasets, n))},
    ConcreteClientData=client_data.ConcreteClientData,
    PreprocessClientData=client_data.PreprocessClientData,
    check_numpy_random_seed=client_data.check_numpy_random_seed,
    check_nested_equal=tensor_utils.check_nested_equal,
    build_uniform_sampling_fn=tff.simulation.build_uniform_sampling_fn,
)
ERRORS = {
    client_data.InvalidRandomSeedError: cd.InvalidRandomSeedError,
    client_data.IncompatiblePreprocessFnError: cd.IncompatiblePreprocessFnError,
    sql_client_data.DatabaseFormatError: cd.DatabaseFormatError,
    sql_client_data_utils.ElementSpecCompatibilityError: cd.ElementSpecCompatibilityError,
}
DTYPES = [np.uint8, np.int32, np.int64, np.float16, np.float32, object]
NO_COLUMN = "ALTER TABLE examples DROP COLUMN split_name"
Dataset = tf.data.Dataset


def agree(scenario):
    """Returns TFF's result or error, having checked that ours is the same."""
    try:
        theirs = scenario(THEIRS)
    except Exception as error:
        kind = next(cls for cls in type(error).__mro__ if "autograph" not in cls.__module__)
        with pytest.raises(ERRORS.get(kind, kind)):
            scenario(cd)
        return error
    assert scenario(cd) == theirs
    return theirs


def same_result(scenario):
    assert not isinstance(result := agree(scenario), Exception), result


def same_error(scenario):
    assert isinstance(agree(scenario), Exception)


def generated(seed):
    """Returns unsorted clients, some empty, with random features of the kinds TFF can store."""
    rng = np.random.default_rng(seed)
    features = {"y": (np.int64, ())}
    for name in rng.permutation(list("zab"))[: rng.integers(1, 4)].tolist():
        dtype = DTYPES[rng.integers(len(DTYPES))]
        features[name] = dtype, () if dtype is object else rng.integers(1, 4, rng.integers(3))

    def column(size, dtype, shape):
        if dtype is object:
            return np.array([rng.bytes(rng.integers(5)) for _ in range(size)], object)
        return rng.uniform(0, 200, (size, *shape)).astype(dtype)

    ids = dict.fromkeys("".join(rng.choice(list('aB07é "%'), rng.integers(1, 4))) for _ in range(8))
    sizes = [2, 1, 3, *rng.integers(5, size=len(ids))]
    return {
        i: collections.OrderedDict((name, column(size, *kind)) for name, kind in features.items())
        for i, size in zip(ids, sizes, strict=False)
    }


def observed(data, seed):
    """Returns all that a program can see of a `ClientData`."""
    traced = tf.function(
        data.serializable_dataset_fn, input_signature=[tf.TensorSpec([], "string")]
    )
    return {
        "ids": list(data.client_ids),
        "spec": data.element_type_structure,
        "eager": [examples(data.create_tf_dataset_for_client(i)) for i in data.client_ids],
        "traced": examples(traced(data.client_ids[-1])),
        "datasets": list(map(examples, data.datasets(limit_count=3, seed=[seed, 2]))),
        "pooled": examples(data.create_tf_dataset_from_all_clients(seed=seed)),
    }


def saved(library, clients, path, **options):
    library.save_to_sql_client_data(
        list(clients), lambda i: Dataset.from_tensor_slices(clients[i]), str(path), **options
    )
    return str(path)


def in_memory(library, clients, folder):
    return library.TestClientData(clients)


def concrete(library, clients, folder):
    def letters(client_id):
        return Dataset.from_tensor_slices(tf.io.decode_raw(client_id, tf.uint8))

    return library.ClientData.from_clients_and_tf_fn(list(clients), letters)


def file_per_user(library, clients, folder):
    for client_id, arrays in clients.items():
        with tf.io.TFRecordWriter(str(folder / client_id)) as writer:
            for y in arrays["y"]:
                writer.write(y.tobytes())
    return library.FilePerUserClientData.create_from_dir(str(folder))


def preprocessed(library, clients, folder):
    return library.TestClientData(clients).preprocess(
        lambda dataset: (
            dataset.filter(lambda e: e["y"] > 30)
            .shuffle(4, seed=1)
            .batch(2)
            .map(lambda e: (tf.cast(e["y"], tf.float32) / 7, e))
        )
    )


def transforming(library, clients, folder):
    return library.TransformingClientData(
        library.TestClientData(clients),
        lambda i: lambda e: e["y"] + tf.strings.to_hash_bucket_fast(i, 100),
        lambda i: [f"{n}_{i}" for n in (1, 0)],
        lambda i: tf.strings.split(i, "_")[1],
    )


def transforming_in_place(library, clients, folder):
    return library.TransformingClientData(
        library.TestClientData(clients), lambda i: lambda e: (i, e)
    )


def parsed_sql(library, clients, folder):
    spec = Dataset.from_tensor_slices(next(iter(clients.values()))).element_spec
    path = saved(library, clients, folder / "db", allow_overwrite=True)
    return library.load_and_parse_sql_client_data(path, spec)


MAKERS = [
    *(in_memory, concrete, file_per_user, preprocessed),
    *(transforming, transforming_in_place, parsed_sql),
]


@pytest.mark.parametrize("make", MAKERS)
class TestEveryClass:
    @pytest.mark.parametrize("seed", range(2))
    def test_ids_orders_specs_and_examples(self, make, seed, tmp_path):
        seed += 10 * MAKERS.index(make)
        same_result(lambda library: observed(make(library, generated(seed), tmp_path), seed))

    def test_an_unknown_id(self, make, tmp_path):
        same_error(lambda lib: make(lib, generated(0), tmp_path).create_tf_dataset_for_client("?"))


@pytest.mark.parametrize("seed", range(30))
def test_train_test_client_split(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 60))
    sizes = dict(enumerate(rng.random(count) < rng.choice([0.05, 0.2, 0.9])))
    wanted = int(rng.choice([0, 1, 1, 2, 3, count - 1, count]))

    def scenario(library):
        data = library.ConcreteClientData(list(sizes), lambda i: Dataset.range(int(sizes[i])))
        parts = library.ClientData.train_test_client_split(data, wanted, seed)
        return [list(part.client_ids) for part in parts]

    result = agree(scenario)
    assert isinstance(result, list | ValueError)


@pytest.mark.parametrize("empty", [14, 15, 16])
def test_the_limit_on_empty_clients_in_a_split(empty):
    order = np.random.RandomState(0).permutation(30).tolist()
    clients = {str(i): {"x": np.ones(int(i not in order[-empty:]))} for i in range(30)}

    def scenario(library):
        data = library.TestClientData(clients)
        parts = library.ClientData.train_test_client_split(data, 1, 0)
        return [
            [(i, examples(p.create_tf_dataset_for_client(i))) for i in p.client_ids] for p in parts
        ]

    (same_result if empty < 16 else same_error)(scenario)


@pytest.mark.parametrize("limit", [None, -1, 0, 2, 2.5, 99])
def test_the_limit_of_datasets(limit):
    same_result(
        lambda lib: list(map(examples, lib.TestClientData(generated(0)).datasets(limit, 0)))
    )


@pytest.mark.parametrize(
    "seed",
    [0, True, 2**32 - 1, [0, 2, 323], (1,), range(3), [], -1, 2**32, [0, -1], [[1]], "a", 1.0],
)
def test_seeds(seed):
    agree(lambda library: library.check_numpy_random_seed(seed))
    agree(lambda lib: list(map(examples, lib.TestClientData(generated(1)).datasets(seed=seed))))


@pytest.mark.parametrize(
    "clients",
    [
        {"a": [1, 2], "b": [3]},
        {"b": ([1.5], ["t"]), "a": ([2.0], ["u"])},
        {"a": {"y": [[1, 2]], "x": {"deep": [True]}}},
        {"a": {"x": []}},
        {2: [1], 1: [2]},
        {},
        [[1]],
        {"a": []},
        {"a": {}},
        {"a": [1], "b": []},
        {"a": np.ones(2)},
        {"a": collections.namedtuple("Point", "x")([1])},
        {"a": [1], "b": ([1],)},
        {"a": {"x": [1], "y": [1, 2]}},
        {"a": [[1], [1, 2]]},
        {"a": [1, "b"]},
        {"a": [None]},
    ],
    ids=repr,
)
def test_what_test_client_data_takes(clients):
    def scenario(library):
        data = library.TestClientData(clients)
        read = [examples(data.create_tf_dataset_for_client(i)) for i in data.client_ids]
        return list(data.client_ids), data.element_type_structure, read

    agree(scenario)


ONE = {id(library): library.TestClientData({"a": [1]}) for library in (THEIRS, cd)}


def one(library):
    return ONE[id(library)]


def computation():
    return tff.tensorflow.computation(lambda x: x, np.int32)


@pytest.mark.parametrize(
    "scenario",
    [
        lambda lib: lib.ClientData(),
        lambda lib: lib.ClientData.from_clients_and_tf_fn([], Dataset.from_tensors),
        lambda lib: lib.ClientData.from_clients_and_tf_fn(3, Dataset.from_tensors),
        lambda lib: lib.ClientData.from_clients_and_tf_fn([], computation()),
        lambda lib: lib.ClientData.from_clients_and_tf_fn(["a"], None),
        lambda lib: lib.PreprocessClientData([1], lambda dataset: dataset),
        lambda lib: one(lib).preprocess(computation()),
        lambda lib: one(lib).preprocess(None),
        lambda lib: one(lib).create_tf_dataset_from_all_clients(seed=-1),
        lambda lib: list(one(lib).serializable_dataset_fn(tf.constant("?"))),
        lambda lib: lib.FilePerUserClientData(["a"], tf.data.TextLineDataset),
        lambda lib: lib.FilePerUserClientData({}, tf.data.TextLineDataset),
        lambda lib: lib.FilePerUserClientData.create_from_dir("no such folder"),
        lambda lib: lib.TransformingClientData({}, abs),
        lambda lib: lib.TransformingClientData(one(lib), abs, expand_client_id=list),
        lambda lib: lib.TransformingClientData(one(lib), abs, reduce_client_id=str),
        lambda lib: lib.TransformingClientData(one(lib), lambda i: None),
        lambda lib: lib.SqlClientData(None),
        lambda lib: lib.SqlClientData("absent"),
        lambda lib: lib.SqlClientData("text"),
        lambda lib: lib.SqlClientData(database("db", [], script=NO_COLUMN)),
        lambda lib: lib.load_and_parse_sql_client_data("absent", {"x": tf.TensorSpec([])}),
        lambda lib: lib.load_and_parse_sql_client_data("absent", tf.TensorSpec([])),
        lambda lib: lib.load_and_parse_sql_client_data("absent", {1: tf.TensorSpec([])}),
        lambda lib: lib.load_and_parse_sql_client_data("absent", {"x": tf.TensorSpec([], "bool")}),
        lambda lib: saved(lib, {}, "./db"),
        lambda lib: saved(lib, {"a": {"x": [1]}}, "./text"),
        lambda lib: saved(lib, {"a": [1]}, "./db"),
        lambda lib: saved(lib, {"a": {"x": {"y": [1]}}}, "./db"),
        lambda lib: saved(lib, {"a": {"x": [True]}}, "./db"),
        lambda lib: saved(lib, {"a": {"x": [1]}, "b": {"x": [1.0]}}, "./db"),
        lambda lib: saved(lib, {"a": {"x": [1]}}, "./db", split_names_by_client_id={}),
        lambda lib: list(
            lib.load_and_parse_sql_client_data(
                saved(lib, {"a": {"x": [1]}}, "./db"), {"y": tf.TensorSpec([])}
            ).create_tf_dataset_for_client("a")
        ),
        lambda lib: lib.build_single_label_dataset(Dataset.from_tensors({"y": 1}), "label", 1),
        lambda lib: lib.build_single_label_dataset(Dataset.from_tensors({"y": [1, 1]}), "y", 1),
        lambda lib: lib.build_dataset_mixture(Dataset.range(1), Dataset.from_tensors("a"), 0.5),
        lambda lib: lib.build_uniform_sampling_fn(["a"], random_seed=0)(0, 2),
    ],
)
def test_errors(scenario, tmp_path_factory, monkeypatch):
    def in_a_new_folder(library):
        monkeypatch.chdir(folder := tmp_path_factory.mktemp("errors"))
        monkeypatch.setattr("tempfile.tempdir", str(folder))  # TFF leaves its failed writes there.
        (folder / "text").write_text("This is not a database.")
        return scenario(library)

    same_error(in_a_new_folder)


@pytest.mark.parametrize("writer", [THEIRS, cd], ids=["written by TFF", "written here"])
@pytest.mark.parametrize("split", [None, "odd"])
def test_sql_files_go_both_ways(writer, split, tmp_path):
    clients = generated(5)
    splits = {client_id: ["even", "odd"][n % 2] for n, client_id in enumerate(clients)}
    path = saved(writer, clients, tmp_path / "db", split_names_by_client_id=splits)
    source = THEIRS.TestClientData(clients)
    same_result(lambda library: observed(library.SqlClientData(path, split), 0))
    for library in (THEIRS, cd):
        data = library.load_and_parse_sql_client_data(path, source.element_type_structure, split)
        assert data.client_ids == sorted(i for i in clients if split in (None, splits[i]))
        for client_id in data.client_ids:
            pair = (examples(d.create_tf_dataset_for_client(client_id)) for d in (data, source))
            assert operator.eq(*pair)


def test_tff_reads_a_tensor_of_strings(tmp_path):
    clients = {"a": {"x": [[b"one", b"two"]]}}
    spec = {"x": tf.TensorSpec([2], tf.string)}
    data = THEIRS.load_and_parse_sql_client_data(saved(cd, clients, tmp_path / "db"), spec)
    assert [e["x"].numpy().tolist() for e in data.create_tf_dataset_for_client("a")] == clients[
        "a"
    ]["x"]


@pytest.mark.parametrize("seed", range(4))
def test_sql_files_have_the_same_tables_and_rows(seed, tmp_path):
    def scenario(library):
        connection = sqlite3.connect(saved(library, generated(seed), tmp_path / str(id(library))))
        rows = [
            (*row[:2], tf.train.Example.FromString(row[2]))
            for row in connection.execute("SELECT * FROM examples")
        ]
        queries = ["PRAGMA table_info(examples)", "PRAGMA table_info(client_metadata)"]
        others = [list(connection.execute(q)) for q in [*queries, "SELECT * FROM client_metadata"]]
        connection.close()
        return rows, others

    same_result(scenario)


@pytest.mark.parametrize(("probability", "seed"), [(0, 0), (0.3, 1), (0.5, 2**40), (1.0, -3)])
def test_dataset_mixture(probability, seed):
    a, b = (Dataset.range(n, 2 * n).map(lambda x: {"x": x, "y": (x, "t")}) for n in (40, 50))

    def scenario(library):
        mixture = library.build_dataset_mixture(a, b, probability, seed)
        return mixture.element_spec, examples(mixture), examples(mixture)

    same_result(scenario)


@pytest.mark.parametrize(
    ("key", "label"), [("y", 1), ("y", 9), ("y", np.int64(1)), ("t", "a"), ("t", b"b"), ("f", 1)]
)
def test_single_label_dataset(key, label):
    source = Dataset.from_tensor_slices({"y": [1, 0, 1], "t": list("aab"), "f": [0.5, 1.0, 1.0]})
    same_result(lambda library: examples(library.build_single_label_dataset(source, key, label)))


def test_synthetic_iid_datasets():
    clients = {i: {"y": own["y"]} for i, own in generated(0).items()}
    total = sum(len(own["y"]) for own in clients.values())

    def scenario(library):
        windows = library.build_synthethic_iid_datasets(library.TestClientData(clients), total)
        return windows.element_spec, [sorted(map(int, window["y"])) for window in windows.take(3)]

    same_result(scenario)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("population", [list("abcdefghij"), range(1000), np.arange(7)], ids=len)
@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_uniform_sampling_fn(population, replace, seed):
    def scenario(library):
        sample = library.build_uniform_sampling_fn(population, replace, seed)
        return [sample(round_num=n, size=size) for n in (0, 1, 7, 10**9) for size in (0, 1, 7)]

    same_result(scenario)


NESTS = [1, 2, "a", None, [1], [2], (1,), [1, 2], [[1]], {"a": 1}, {"b": 1}, {"a": [1]}]
NESTS += [collections.OrderedDict(a=1), {"a": 1, "b": 2}, collections.OrderedDict(b=2, a=1)]
NESTS += [tf.TensorSpec([1]), tf.TensorSpec([2])]


@pytest.mark.parametrize("x", NESTS, ids=repr)
def test_check_nested_equal(x):
    for y in NESTS:
        for eq_fn in (operator.eq, lambda a, b: True):
            agree(operator.methodcaller("check_nested_equal", x, y, eq_fn))


def signatures(theirs, ours):
    """Yields each pair of a function, or of a class's constructor and public methods."""
    yield theirs, ours
    for name, member in inspect.getmembers(theirs) if inspect.isclass(theirs) else ():
        if name[0] != "_":
            own = getattr(ours, name)
            yield from [(member, own)] if callable(member) else []


@pytest.mark.parametrize("name", [*vars(THEIRS), *HOSTED])
def test_signatures_extend_those_of_tff(name):
    if name in HOSTED:
        module = getattr(tff.simulation.datasets, name)
        pairs = [
            (function, getattr(getattr(cd, name), own))
            for own, function in inspect.getmembers(module, inspect.isfunction)
            if own[0] != "_" and function.__module__ == module.__name__
        ]
    else:
        pairs = signatures(getattr(THEIRS, name), getattr(cd, name))
    for pair in pairs:
        if pair[1] is cd.ClientData:
            continue
        theirs, ours = (
            list(inspect.signature(f.__init__ if inspect.isclass(f) else f).parameters.values())
            for f in pair
        )
        assert [(p.name, p.kind) for p in ours[: len(theirs)]] == [(p.name, p.kind) for p in theirs]
        for their, our in zip(theirs, ours, strict=False):
            # A class of TensorFlow's cannot be a default here, as that would import TensorFlow.
            assert our.default == (
                None if their.default is tf.data.TFRecordDataset else their.default
            )
        assert all(added.default is not added.empty for added in ours[len(theirs) :])


def test_the_migration_page_has_every_name(request):
    page = (request.config.rootpath / "docs" / "migration.md").read_text()
    members = [name for name in dir(THEIRS.ClientData) if name[0] != "_"]
    errors = [error.__name__ for error in ERRORS]
    names = [*vars(THEIRS), *HOSTED, *NOT_PROVIDED, *members, *errors]
    assert [name for name in names if f"`{name}`" not in page] == []
