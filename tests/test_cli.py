import inspect
import json
import os
import pathlib
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow.parquet
import pytest
import typer

import tff_clientdata as cd
from tests.analysis.federations import AWKWARD, skewed, stored
from tff_clientdata import cli

ENV = os.environ | {"PYTHONPATH": str(pathlib.Path(__file__).parents[1])}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `t.csv` and its store `s`."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{['007', '7', 'b'][i % 3]},{i / 2},{['cat', 'dog'][i % 2]}\n" for i in range(12)]
    pathlib.Path("t.csv").write_text("".join(["user,x,y\n", *rows]))
    cd.from_table("t.csv", "user", path="s")

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            cli.main(shlex.split(line))
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        if status:
            assert err.startswith("error: ") and err.count("\n") == 1
        return json.loads(out) if "--json" in line else err if status else out

    return run


def test_import_by_column(run):
    record = run("import t.csv new --client-column user --columns y,x --dtype x=float32 --json")
    assert record == run("info new --json")
    assert record["features"] == {"y": "string", "x": "float32"}
    assert cd.load("new").client_ids == ["007", "7", "b"]


def test_import_from_a_url_with_storage_options(run):
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("t.csv")
    line = "import zip://t.csv new --client-column user --storage-options "
    assert "JSON object" in run(line + "fo=all.zip", 1)
    run(line + """'{"fo": "all.zip"}'""")
    assert cd.load("new").client_ids == ["007", "7", "b"]


def test_import_of_messy_json(run, tmp_path):
    (tmp_path / "m.jsonl").write_text('{"u": "a", "v": 1}\n{"u": "a", "v": [1]}\n{"v": 2}\n')
    run("import m.jsonl new --client-column u --drop-missing-ids --dtype v=json")
    assert cd.load("new").arrays("a")["v"].tolist() == [b"1", b"[1]"]


@pytest.mark.parametrize(
    ("line", "partitioner"),
    [
        ("iid --num-clients 3 --set shuffle=False", cd.partition.IID(3, shuffle=False)),
        (
            "dirichlet --num-clients 2 --by y --alpha .5 --seed 4 --set min-examples=2",
            cd.partition.Dirichlet(2, "y", 0.5, 2, seed=4),
        ),
        ("sizes --set sizes=4,8", cd.partition.Sizes([4, 8])),
        ("sizes --set sizes=linear --num-clients 3", cd.partition.Sizes("linear", 3)),
        (
            "distribution --by y --set weights=[[1,2],[2,1]]",
            cd.partition.Distribution([[1, 2], [2, 1]], "y"),
        ),
    ],
)
def test_import_by_partitioner(run, line, partitioner):
    run(f"import t.csv new --partitioner {line}")
    expected = cd.from_table("t.csv", partitioner=partitioner)
    assert cd.export.to_arrow(cd.load("new")) == cd.export.to_arrow(expected)


def test_import_other_sources(run, tmp_path):
    leaf = {"users": ["u"], "num_samples": [1], "user_data": {"u": {"x": [[1.5]], "y": [3]}}}
    (tmp_path / "leaf.json").write_text(json.dumps(leaf))
    assert run("import leaf.json a --from leaf --json")["features"]["x"] == "float64[1]"
    (tmp_path / "f").mkdir()
    (tmp_path / "f" / "one.txt").write_text("1\t2\n3\t4\n")
    run(r"import f b --from table-per-client --delimiter '\t' --no-header --column-names p,q")
    assert cd.load("b").arrays("one")["q"].tolist() == [2, 4]


def test_import_dataset_grouper(run):
    import tensorflow as tf

    example, group = tf.train.Example(), tf.train.SequenceExample()
    example.features.feature["x"].float_list.value.extend([1, 2])
    records = group.feature_lists.feature_list["serialized_bytes"].feature
    records.add().bytes_list.value.append(example.SerializeToString())
    with tf.io.TFRecordWriter("g.tfrecord") as writer:
        writer.write(group.SerializeToString())
    run("import g.tfrecord g --from dataset-grouper --feature x=float32[2]")
    assert cd.load("g").arrays("0")["x"].tolist() == [[1, 2]]


def test_import_has_an_option_for_every_argument_and_partitioner():
    options = {p.name: p for p in typer.main.get_command(cli.app).commands["import"].params}
    for name in cli.importing._IMPORTERS.values():
        arguments = list(inspect.signature(getattr(cd, name)).parameters)[1:]
        assert set(arguments) - {"path", "reading"} <= options.keys()
    assert all(name in options["partitioner"].help for name in cd.partition.BY_NAME)


def test_info_and_show(run):
    assert run("info s --label y --json")["label"]["counts"] == [6, 6]
    assert "cat (6), dog (6)" in run("info s --label y")
    assert run("show s -n 1 --json")["clients"] == [{"client_id": "007", "num_examples": 4}]
    assert run("show s 7 -n 2 --json")["examples"] == [{"x": 0.5, "y": "dog"}, {"x": 2, "y": "cat"}]
    assert run("show s 7 -n 0 --columns y").split() == ["y", "dog", "cat", "dog", "cat"]
    assert "1 of 4 examples" in run("show s 7 -n 1")
    stored({"x": np.array([np.nan])}, [0, 1], path="odd")
    assert run("show odd c0 --json")["examples"] == []
    assert run("show odd c1 --json")["examples"] == [{"x": "nan"}]


def test_plot(run, tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    stored({"x": np.zeros((2, 8, 8)), "y": np.array([b"cat", b"cow"], object)}, [2], path="p")
    for name, line in [("a.png", "s"), ("b.pdf", "s p --label y"), ("c.svg", "p --client c0")]:
        run(f"plot {line} -o {name} --dpi 20")
        assert name[-3:].encode() in (tmp_path / name).read_bytes()[:300].lower()
    assert "--overwrite" in run("plot s -o a.png", 1)
    assert "xyz" in run("plot s -o d.xyz", 1) and not (tmp_path / "d.xyz").exists()
    assert "--order does not apply" in run("plot s -o d.png --order size", 1)
    pyplot.close("all")


def test_export(run):
    run("export s o.parquet --client-column user")
    assert pyarrow.parquet.read_table("o.parquet") == cd.export.to_arrow(cd.load("s"), "user")
    assert "--overwrite" in run("export s o.parquet", 1)
    run("export s o.csv.gz --columns y")
    assert cd.from_table("o.csv.gz", "client_id").arrays("b")["y"].tolist() == [b"cat", b"dog"] * 2
    run("export s o.tsv")
    assert pathlib.Path("o.tsv").read_text().count("\t") == 2 * 13
    run("export s records --format tfrecords")
    assert list(cd.export.tfrecord_files("records")) == ["007", "7", "b"]


def test_verify_names_the_damage(run, tmp_path):
    assert run("verify s --json")["ok"] is True
    (shard,) = (tmp_path / "s").glob("shard-*")
    shard.write_bytes(shard.read_bytes().replace(b"cat", b"cot", 1))
    assert shard.name in run("verify s", 1)
    record = run("verify s --json", 1)
    assert record["ok"] is False and record["files"] == [shard.name]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("nonsense", 2, "No such command"),
        ("show s -n many", 2, "--limit"),
        ("info nowhere", 1, "tff-clientdata import"),
        ("info s --label z", 1, "not 'z'"),
        ("show s nobody", 1, "tff-clientdata show"),
        ("export s out.bin", 1, "--format"),
        ("import t.csv s --client-column user", 1, "pass --overwrite to"),
        ("import gone.csv n --client-column user", 1, "gone.csv"),
        ("import t.csv n --client-column user --memory-limit 2", 1, "--memory-limit 2147483648"),
        ("import t.csv n", 1, "--client-column"),
        ("import t.csv n --client-column user --seed 0", 1, "pass --partitioner"),
        ("import t.csv n --from leaf --sheet a", 1, "--sheet does not apply"),
        ("import t.csv n --partitioner zipf", 1, "dirichlet-per-client"),
        ("import t.csv n --partitioner pathological --by y", 1, "--num-clients and --set classes"),
        ("import t.csv n --partitioner iid --num-clients 2 --alpha 1", 1, "no parameter 'alpha'"),
        ("import t.csv n --partitioner dirichlet --num-clients 2 --by y --alpha lots", 1, "lots"),
    ],
)
def test_errors_are_one_line(run, line, status, message):
    assert message in run(line, status)
    assert not os.path.exists("n")


@pytest.mark.parametrize("command", ["", "import", "info", "show", "plot", "verify", "export"])
def test_help_has_examples(run, command):
    assert f"  tff-clientdata {command}" in run(f"{command} --help").partition("Example")[2]


def test_a_remedy_can_be_pasted(run, tmp_path):
    (tmp_path / "big.csv").write_text("user;a number\na;1,234\nb;2,500\n")
    remedy = "--dtype 'a number'=string"
    assert remedy in run("import big.csv n --client-column user", 1)
    assert "a number: string" in run(f"import big.csv n --client-column user {remedy}")


def test_text_cannot_drive_the_terminal(run):
    values = np.array([name.encode() for name in AWKWARD], object)
    stored(dict.fromkeys(AWKWARD, values), [5, 0, 0, 0, 0], AWKWARD, "odd")
    name, client = shlex.quote(AWKWARD[2]), shlex.quote(AWKWARD[0])
    for line in ("show odd", f"show odd {client}", f"info odd --label {name}"):
        printed = run(line)
        assert printed.replace("\n", "").isprintable()
        assert AWKWARD[3] in printed and r"\x1b[31mred" in printed
    assert r"\x1b[31mred" in run(f"info {name}", 1)
    assert [row["client_id"] for row in run("show odd --json")["clients"]] == AWKWARD


@pytest.mark.parametrize(
    ("options", "unwanted"),
    [([], {"tensorflow", "duckdb", "pandas", "matplotlib"}), (["--label", "y"], {"tensorflow"})],
)
def test_info_imports_nothing_heavy(options, unwanted):
    data = skewed(1000, 3)
    command = [sys.executable, "-X", "importtime", "-m", "tff_clientdata", "info", data.path]
    done = subprocess.run(command + options, env=ENV, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "1,000" in done.stdout and "pyarrow" in imported and not imported & unwanted


def test_a_closed_pipe_is_quiet():
    data = skewed(10, 3)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tff_clientdata", "info", data.path]
    done = subprocess.run(command, env=ENV, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""


def test_a_partition_is_exported_and_imported_with_a_check(run):
    run("import t.csv dealt --partitioner iid --num-clients 3 --seed 5")
    run("export dealt p.json --format partition")
    run("import t.csv same --partition p.json")
    first, second = (run(f"info {name} --fingerprint --json") for name in ("dealt", "same"))
    assert first["fingerprint"] == second["fingerprint"] == cd.load("same").fingerprint()
    assert "--columns and --dtype" in run("import t.csv no --partition p.json --columns x", 1)
    pathlib.Path("t.csv").write_text(pathlib.Path("t.csv").read_text().replace("1.5", "1.25"))
    assert "Some values differ" in run("import t.csv same --partition p.json --overwrite", 1)
    assert first["fingerprint"] in run("info same --fingerprint") and not os.path.exists("no")
    assert "source rows" in run("export s q.json --format partition", 1)
    assert "on its own" in run("import t.csv no --partition p.json --from leaf", 1)


def test_import_a_test_set_like_a_store(run):
    run("import t.csv train --client-column y --columns y --dtype y=category")
    run("import t.csv test --like train --by y --seed 1 --set drop-remainder=true")
    assert cd.load("test").arrays("dog")["y"].tolist() == [1] * 6
    assert "needs --by" in run("import t.csv new --like train", 1)
    assert "takes only" in run("import t.csv new --like train --by y --alpha 1", 1)
    assert "on its own" in run("import t.csv new --like train --by y --partitioner iid", 1)
