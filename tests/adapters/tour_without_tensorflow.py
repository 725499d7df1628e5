"""Run by `test_without_tensorflow.py`, in an empty folder. It fails if a call needs TensorFlow."""

import importlib.util
import json
import pathlib
import pickle
import sys

import numpy as np
import pyarrow as pa
from PIL import Image

sys.modules["tensorflow"] = None  # Importing it now raises, as it does where it is not installed.

import tff_clientdata as cd  # noqa: E402
from tff_clientdata import cli, store  # noqa: E402
from tff_clientdata.formats import example_records, tff_sqlite  # noqa: E402

for name in {*cd.__all__} - {"baselines"}:  # Those are functions of TensorFlow's datasets.
    getattr(cd, name)

rows = np.arange(60)
table = {"user": rows % 6, "x": rows / 2, "y": rows % 3, "text": ["a b"] * 60}
table["tokens"] = [[1] * (1 + row % 4) for row in rows]
data = cd.from_table(table, "user", path="store")
alike = cd.from_table({name: own[:1] for name, own in table.items()} | {"user": ["z"]}, "user")
cd.export.to_parquet(data, "data.parquet")
cd.export.to_csv(data.select(["x", "y"]), "data.csv")
pathlib.Path("photos/ann").mkdir(parents=True)
Image.new("RGB", (8, 8)).save("photos/ann/0.jpg")
leaf = {"users": ["a"], "num_samples": [1], "user_data": {"a": {"x": [[0.5]], "y": [1]}}}
pathlib.Path("leaf.json").write_text(json.dumps(leaf))

label, pixels = store.Feature("int32"), store.Feature("float32", (28, 28))
element = {"label": label, "pixels": pixels}
digits = {"label": np.int32([3, 4]), "pixels": np.ones((2, 28, 28), np.float32)}
records = example_records.serialize(element, store.to_batch(element, digits), element).to_pylist()
pathlib.Path("cache").mkdir()
splits = ["digits_only_train", "digits_only_test"]
tff_sqlite.write("cache/emnist_all.sqlite", ["a", "b"], splits, [(np.arange(2), records)])

sources = [
    cd.load("store"),
    cd.load_or_build("copy", lambda: data),
    cd.from_table("data.parquet", "client_id"),
    cd.from_table("data.csv", partitioner=cd.partition.Dirichlet(3, "y", 1.0)),
    cd.from_table_per_client({"a": pa.table({"x": [1]}), "b": [{"x": 2}]}),
    cd.from_image_folder("photos", layout="client"),
    cd.from_leaf("leaf.json"),
    cd.TestClientData({"a": {"x": [1, 2], "text": ["é", "b"]}}),
    cd.SqlClientData("cache/emnist_all.sqlite"),
    cd.emnist.load_data(cache_dir="cache")[0],
    *(own.get_synthetic() for own in (cd.emnist, cd.cifar100, cd.shakespeare, cd.stackoverflow)),
    data.subset(["1"]).filter_clients(min_examples=1).select("x"),
    *data.split_clients(0.5),
    *data.split_examples(0.5, stratify="y"),
    *cd.ClientData.train_test_client_split(data, 2),
    cd.concatenate([data, alike]),
    cd.zip((data, data)),
    data.repartition(cd.partition.IID(2)),
    data.with_attributes({"site": [0, 1] * 3}),
    data.with_features(lambda batch: {"z": batch["x"] + 1}),
    data.filter_examples(lambda batch: batch["x"] > 1),
    data.map_clients(lambda client: {"x": client["x"][:2]}),
    cd.prepare.pack(data, ["tokens"], 4),
    cd.prepare.windows(data.select("x"), 2),
    cd.prepare.Encoder.fit(data, numeric=["x"], categorical=["text"])(data),
    data.rename({"x": "z"}).sort_examples("z").merge_clients(dict.fromkeys(data.client_ids, "a")),
    cd.concatenate([data, data], merge=True),
    *data.folds(2)[0],
    cd.skew.label_noise(data, "y", 0.5),
]
assert isinstance(cd.shakespeare.get_synthetic().examples()[0]["snippets"], str)
for number, source in enumerate(sources):
    source, first = pickle.loads(pickle.dumps(source)), source.client_ids[0]
    size = source.num_examples(first)
    assert size == source.client_sizes()[0] == len(list(source.examples(first))) > 0
    assert len(source.arrays(first)) and repr(source) and source._repr_html_()
    (cohort,) = cd.cohorts(source, cd.sampling.All(source), None, 4)
    total = cohort.stacked()[1].sum()
    assert total == len(list(cd.pooled_batches(source, 1))) == len(cd.export.to_arrow(source, "id"))
    assert str(cd.stats.summarize(source)) and source.fingerprint() and len(source.pooled_arrays())
    assert source.save(f"saved{number}").client_ids == source.client_ids

assert cd.stats.label_counts(data, "y").counts.sum() == len(cd.export.to_pandas(data)) == 60
assert cd.stats.features(data) and cd.stats.token_counts(data, "text")
assert (
    cd.plot.labels(data, "y") and cd.plot.client_sizes(data) and cd.plot.images(sources[5], "ann")
)
assert cd.build_uniform_sampling_fn(data.client_ids, random_seed=0)(0, 2)
if importlib.util.find_spec("datasets"):
    assert len(cd.flower.FederatedDataset(data).load_partition(0)) == 10
cd.verify("store")
sys.argv[1:] = ["info", "store"]
cli.main()
