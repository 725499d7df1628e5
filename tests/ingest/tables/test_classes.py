"""Class names from `"category"` and from Hugging Face, and splits that must number them alike."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tff_clientdata as cd

CATEGORY = {"y": "category"}


def imported(values, dtype="category", **options):
    return cd.from_table(
        {"c": ["a"] * len(values), "y": values}, "c", dtypes={"y": dtype}, **options
    )


def named(data):
    names = [*data.class_names["y"], None]
    return [names[number] for number in data.pooled_arrays()["y"]]


def write(path, labels):
    path.parent.mkdir(exist_ok=True)
    path.write_text("c,y\n" + "".join(f"{path.stem},{label}\n" for label in labels))
    return path


@pytest.mark.parametrize(
    ("values", "names", "numbers"),
    [
        (["dog", "cat", "dog"], ["cat", "dog"], [1, 0, 1]),
        (["b", None, ""], ["b"], [0, -1, -1]),
        (np.array([10, 2, -1]), ["-1", "2", "10"], [2, 1, 0]),
        (np.array([2.0, np.nan, 0.5]), ["0.5", "2"], [1, -1, 0]),
        (np.array([b"y", b"x"]), ["x", "y"], [1, 0]),
        (pd.Series(pd.Categorical(["c"], ["c", "a"])), ["a", "c"], [1]),
        (pd.Series(pd.Categorical(["low"], ["low", "high"], ordered=True)), ["low", "high"], [0]),
        ([["b", "a"], ["c", "b"]], ["a", "b", "c"], [[1, 0], [2, 1]]),
    ],
)
def test_category(values, names, numbers):
    data = imported(values)
    assert data.class_names == {"y": names} and data.arrays("a")["y"].tolist() == numbers


def test_cells_as_people_type_them_and_a_class_that_comes_late(tmp_path):
    labels = ["b", " b ", "é", "e\u0301", "?", "NA"] * 9000 + ["a"]
    file = write(tmp_path / "t.csv", labels)
    data = cd.from_table(file, "c", dtypes=CATEGORY, missing=["?"], memory_limit=1 << 20)
    assert named(data)[-7:] == ["b", "b", "é", "é", None, "NA", "a"]
    assert data.class_names == {"y": ["NA", "a", "b", "é"]}


def test_a_list_gives_the_order_and_nothing_else_is_allowed():
    for dtype in (["z", "b", "a"], pd.CategoricalDtype(["z", "b", "a"])):
        assert imported(["a", "b"], dtype).arrays("a")["y"].tolist() == [2, 1]
    with pytest.raises(cd.InputError, match="holds 'c' in row 2"):
        imported(["a", "c"], ["a", "b"])
    with pytest.raises(cd.InputError, match="each class once"):
        imported(["a"], ["a", "a"])


@pytest.mark.parametrize("pattern", ["pets_{}.csv", "{}/pets.csv"])
def test_splits_side_by_side_get_the_same_numbers(tmp_path, pattern):
    labels = {"train": ["cat", "dog", "eel"], "test": ["eel", "ant"], "val": ["bee"]}
    files = [write(tmp_path / pattern.format(split), own) for split, own in labels.items()]
    (tmp_path / "pets_train.py").write_text("print('no table')")
    for file, own in zip(files, labels.values(), strict=True):
        found = [cd.from_table(file, "c", dtypes=CATEGORY)]
        if file.parent != tmp_path:
            found.append(cd.from_table_per_client(file.parent, dtypes=CATEGORY))
        for data in found:
            assert (
                data.class_names["y"] == ["cat", "dog", "eel", "ant", "bee"] and named(data) == own
            )


def test_an_unlabelled_test_set_is_no_obstacle_but_a_damaged_training_set_is(tmp_path):
    train, test = write(tmp_path / "train.csv", ["b", "a"]), tmp_path / "test.csv"
    test.write_text("c,x\n1,2\n")
    assert named(cd.from_table(train, "c", dtypes=CATEGORY)) == ["b", "a"]
    write(test, ["b"])
    train.write_bytes(b"c,y\n1,\xff\n")
    with pytest.raises(cd.InputError, match="numbered as in the training split"):
        cd.from_table(test, "c", dtypes=CATEGORY)


def test_splits_in_leafs_layout_get_the_same_numbers(tmp_path):
    for split, labels in {"train": ["a", "b"], "test": ["b"]}.items():
        (tmp_path / split).mkdir()
        (tmp_path / split / "0.json").write_text(json.dumps({"user_data": {"u": {"y": labels}}}))
    assert cd.from_leaf(tmp_path / "test", dtypes=CATEGORY).arrays("u")["y"].tolist() == [1]


def test_a_test_set_dealt_like_a_training_set_agrees_with_it_or_is_refused():
    like = cd.partition.Like(imported(["cat", "dog"]), "y")
    test = cd.from_table({"y": ["dog"]}, partitioner=like, dtypes=CATEGORY)
    assert test.arrays("a")["y"].tolist() == [1]
    with pytest.raises(cd.InputError, match="number their classes differently"):
        imported(["dog"]).repartition(like)


def hugging_face_table(names, numbers):
    info = {"info": {"features": {"y": {"_type": "ClassLabel", "names": names}}}}
    table = pa.table({"c": ["a"] * len(numbers), "y": numbers})
    return table.replace_schema_metadata({"huggingface": json.dumps(info)})


def test_tables_that_number_their_classes_apart_are_refused_or_renumbered():
    tables = {"p": hugging_face_table(["x", "y"], [1]), "q": hugging_face_table(["y"], [0, -1])}
    with pytest.raises(cd.InputError, match="to number them anew"):
        cd.from_table_per_client(tables)
    assert named(cd.from_table_per_client(tables, dtypes=CATEGORY)) == ["y", "y", None]


def test_class_labels_come_in_and_go_out_again(tmp_path):
    datasets = pytest.importorskip("datasets")
    label, tag = (datasets.ClassLabel(names=own) for own in (["z", "a"], ["O", "NAME"]))
    features = {"c": datasets.Value("string"), "y": label, "tags": datasets.List(tag)}
    columns = {"c": ["a", "b"], "y": [1, 0], "tags": [[1], [0, 1]], "meta": [{"k": 0}] * 2}
    dataset = datasets.Dataset.from_dict(
        columns, datasets.Features(features | {"meta": {"k": tag}})
    )
    dataset.to_parquet(tmp_path / "in.parquet")
    expected = {"y": label.names, "tags": tag.names, "meta/k": tag.names}
    for source in dataset, tmp_path / "in.parquet":
        data = cd.from_table(source, "c")
        assert data.class_names == expected and named(data) == ["a", "z"]
    cd.export.to_parquet(data, tmp_path / "out.parquet")
    assert cd.from_table(tmp_path / "out.parquet", "client_id").class_names == expected
    assert datasets.Dataset(cd.export.to_arrow(data)).features["y"].names == ["z", "a"]


def test_plots_show_the_names():
    axes = cd.plot.labels(imported(["dog", "cat"]).rename({"y": "pet"}), "pet")
    shown = {text.get_text() for text in axes.figure.findobj(lambda own: hasattr(own, "get_text"))}
    assert shown >= {"cat", "dog"}


UNLABELLED = ["a", "b", None] * 4


@pytest.mark.parametrize(
    "use",
    [
        lambda data: cd.skew.label_noise(data, "y", 1.0),
        lambda data: data.repartition(cd.partition.Dirichlet(2, by="y", alpha=1.0)),
        lambda data: data.repartition(cd.partition.Pathological(3, by="y", classes_per_client=1)),
        lambda data: cd.partition.Like(data, "y"),
        lambda data: data.split_examples(0.5, stratify="y"),
        lambda data: data.folds(2, group="y"),
        lambda data: cd.stats.label_counts(data, "y"),
    ],
)
def test_a_missing_category_is_no_class(use):
    with pytest.raises(cd.InputError, match=r"missing.*the category -1"):
        use(imported(UNLABELLED))
    use(imported([1, 0, -1] * 4, "int64"))  # Without class names, -1 is a label like any other.


def test_like_refuses_missing_text():
    with pytest.raises(cd.InputError, match="missing value"):
        cd.partition.Like(imported(UNLABELLED, "string"), "y")


def test_a_missing_category_is_no_number():
    data = imported(UNLABELLED)
    summary = cd.stats.features(data)["y"]
    assert (summary.missing, summary.mean, summary.min) == (4, 0.5, 0)
    assert cd.stats.summarize(data).missing == {"y": 4}
    numbers = cd.prepare.Encoder.fit(data, numeric="y")(data).arrays("a")["x"]
    assert np.sign(numbers[:3, 0]).tolist() == [-1, 1, 0]
    one_hot = cd.prepare.Encoder.fit(data, categorical="y")(data).arrays("a")["x"]
    assert one_hot[:3].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["1", "1.0", "?", "+2", "NA", "1e0", "-0.0"], ["1", "1", None, "2", None, "1", "0"]),
        (['"0,5"', '"0,50"', "1"], ["0.5", "0.5", "1"]),
        (["TRUE", "true", "?", "False"], ["true", "true", None, "false"]),
        (["-9.0", "9007199254740993", "?"], [None, "9007199254740993", None]),
        (["007", "7", "7.0", "?"], ["007", "7", "7.0", "?"]),
        (["1.10", "1.1", "1.2.1"], ["1.10", "1.1", "1.2.1"]),
        (["none", "none"], ["none", "none"]),
        (["1.0", "NA"] * 30_000 + ["x"], ["1.0", "NA"] * 30_000 + ["x"]),
        (["1", "NA"] * 30_000 + ["1.0"], ["1", None] * 30_000 + ["1"]),
    ],
)
def test_cells_that_would_be_numbers_are_classed_by_value(tmp_path, cells, names):
    file = write(tmp_path / "t.csv", cells)
    data = cd.from_table(file, "c", dtypes=CATEGORY, missing=[-9], memory_limit=1 << 16)
    assert named(data) == names and {*data.class_names["y"]} == {*names} - {None}


@pytest.mark.parametrize("dtype", ["category", [1, 10**10], [1.0, 1e10]])
def test_every_format_gives_numbers_the_same_classes(tmp_path, dtype):
    pytest.importorskip("openpyxl")
    mixed = pd.DataFrame({"c": "a", "y": [1, "1.0", "?", 1e10]})
    mixed.to_csv(tmp_path / "t.csv", index=False)
    mixed.to_excel(tmp_path / "t.xlsx", index=False)
    mixed.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for source in *tmp_path.iterdir(), mixed.assign(y=[1, 1, np.nan, 1e10]):
        data = cd.from_table(source, "c", dtypes={"y": dtype})
        assert data.class_names == {"y": ["1", "10000000000"]}
        assert data.arrays("a")["y"].tolist() == [0, 0, -1, 1]


@pytest.mark.parametrize(
    ("train", "test"), [(["0", "1"], ["1.0", "0.0"]), (["1.10", "NA", "v2"], ["NA", "1.10"])]
)
def test_a_test_file_means_what_its_training_file_does(tmp_path, train, test):
    write(tmp_path / "train.csv", train)
    data = cd.from_table(write(tmp_path / "test.csv", test), "c", dtypes=CATEGORY)
    assert data.class_names == {"y": train} and data.arrays("test")["y"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("train", "test"),
    [([1, 2, 3], [1, 2, 3]), (["a", "b", "c"], ["a", "b", "c"]), (["a", "b", "c"], [0, 1, 2])],
)
def test_like_applies_the_training_sets_classes(train, test):
    skewed = cd.partition.Pathological(3, by="y", classes_per_client=1)
    train = cd.from_table({"y": train * 20}, partitioner=skewed, dtypes=CATEGORY)
    test = cd.from_table({"y": test * 2}, partitioner=cd.partition.Like(train, by="y"))
    assert test.class_names == train.class_names
    for client in train.client_ids:
        assert test.arrays(client)["y"].tolist() == train.arrays(client)["y"][:2].tolist()


@pytest.mark.parametrize("dtypes", [("category", "int64"), ("int64", "category")])
def test_like_does_not_match_values_to_the_numbers_of_classes(dtypes):
    train, test = (imported([1, 2, 3], dtype) for dtype in dtypes)
    with pytest.raises(cd.InputError, match=r"Import both with dtypes=\{'y': 'category'\}"):
        test.repartition(cd.partition.Like(train, "y", drop_remainder=True))


def test_a_published_partition_brings_its_classes(tmp_path):
    table = {"y": [1, 2, 3, 3]}
    data = cd.from_table(table, partitioner=cd.partition.IID(2), dtypes=CATEGORY)
    cd.export.to_partition(data, tmp_path / "p.json")
    published = cd.partition.Published(tmp_path / "p.json")
    assert named(cd.from_table(table, partitioner=published)) == named(data)
    with pytest.raises(cd.InputError, match="'y': 'category'"):
        cd.from_table(table, partitioner=published, dtypes={"y": "int64"})


def test_text_keeps_a_missing_word_and_says_so(tmp_path, caplog):
    file = tmp_path / "t.csv"
    file.write_text("c,kg,y\na,1,f\na,NA,NA\n")
    kept = cd.from_table(file, "c", missing=["NA"])
    assert kept.arrays("a")["y"].tolist() == [b"f", b"NA"]
    cd.from_table(file, "c", missing=["NA"], dtypes={"y": "string"})
    data = cd.from_table(file, "c", missing=["NA"], dtypes=CATEGORY)
    (warning,) = caplog.messages
    assert "'y' is text, so it keeps 'NA'" in warning and "'category'" in warning
    assert cd.prepare.Encoder.fit(data, categorical="y").column_names == ["y=f"]
