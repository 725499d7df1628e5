"""Imports point one way, and TensorFlow loads only for those who ask for it."""

import ast
import functools
import pathlib
import subprocess
import sys

import pytest

import tff_clientdata as cd

NAME = "tff_clientdata"
ROOT = pathlib.Path(cd.__file__).parent

BASICS = {"base", "files"}
DATA = {"clientdata", "formats", "store", "tfdata"}
JOINERS = {"importers", "protos", "spark"}
MAY_IMPORT = {
    **{name: set() for name in BASICS},
    "__init__": set(),
    "store": set(),
    "partition": set(),
    "formats": {"store"},
    "tfdata": {"store"},
    "ingest": {"formats", "store", "partition"},
    "clientdata": {"formats", "store", "tfdata"},
    "protos": {"ingest", *DATA},
    "importers": {"ingest", "partition", "protos", *DATA},
    "spark": {"ingest", "importers", *DATA},
    "rounds": DATA,
    "analysis": DATA,
    "export": DATA,
    "hosted": {"importers", "protos", *DATA},
    "federated": DATA,
    "cli": {"__init__", "analysis", "export", "hosted", "partition", "rounds", *JOINERS, *DATA},
    "__main__": {"cli"},
}
EXCEPTIONS = {
    ("clientdata/base.py", "federated"),  # dataset_computation
    ("clientdata/base.py", "importers"),  # repartition
    ("clientdata/base.py", "analysis"),  # _repr_html_
    ("clientdata/sql_parsed.py", "protos"),
}
TENSORFLOW_PACKAGES = {"clientdata", "protos", "federated", "base", "tfdata"}
TENSORFLOW_FILES = {
    "cli/parsing.py",  # The specs of records.
    "export/tfrecords.py",
    "hosted/database.py",
    "ingest/dataset_grouper.py",
}


def package_of(file):
    return file.split("/")[0].removesuffix(".py")


def named_module(call, package):
    """The module that a call loads; of an f-string, the part that is known."""
    function = ast.unparse(call.func)
    if function not in {
        "module",
        "lazy.module",
        "require",
        "lazy.require",
        "importlib.import_module",
    }:
        return None
    name = call.args[0]
    if isinstance(name, ast.JoinedStr):
        return ast.unparse(name)[2:-1].replace("{__package__}", package).split("{")[0]
    return name.value if isinstance(name, ast.Constant) else None


def modules_used(source, package):
    """The dotted names that some source imports, at once or lazily. Type hints do not count."""
    nodes = list(ast.walk(ast.parse(source)))
    hints = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    in_hints = {node for hint in hints if hint for node in ast.walk(hint)}
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else None
            found.update(".".join(filter(None, [start, node.module, a.name])) for a in node.names)
        elif isinstance(node, ast.Call):
            found.add(named_module(node, package))
        elif isinstance(node, ast.Name | ast.Attribute) and node not in in_hints:
            name = node.id if isinstance(node, ast.Name) else node.attr
            found.add("tensorflow" if name == "tf" else None)
    return found - {None}


@functools.cache
def uses():
    """Pairs of a source file and a dotted name that it uses, split at the dots."""
    pairs = []
    for path in ROOT.rglob("*.py"):
        file = path.relative_to(ROOT)
        names = modules_used(path.read_bytes(), ".".join([NAME, *file.parent.parts]))
        pairs += [(file.as_posix(), name.split(".")) for name in names]
    return pairs


def users_of(library):
    return {file for file, name in uses() if name[0] == library}


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("def f():\n import a.b", {"a.b"}),
        ("from a import b, c", {"a.b", "a.c"}),
        ("from . import b\nfrom ..c import d", {"top.sub.b", "top.c.d"}),
        ("lazy.module('a.b'), lazy.module(f'a.c.{x}'), require('d')", {"a.b", "a.c.", "d"}),
        ("importlib.import_module(f'{__package__}.{x}')", {"top.sub."}),
        ("tf.constant(1)", {"tensorflow"}),
        ("lazy.tf.constant(1)", {"tensorflow"}),
        ("def f(x: tf.Tensor) -> tf.Tensor: ...", set()),
    ],
)
def test_every_kind_of_import_is_seen(source, wanted):
    assert modules_used(source, "top.sub") == wanted


def test_every_package_has_its_place():
    files = (path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.py"))
    assert set(map(package_of, files)) == MAY_IMPORT.keys()


def test_imports_point_one_way():
    against = set()
    for file, (library, *inner) in uses():
        if library == NAME:
            own = package_of(file)
            other = inner[0] if inner and inner[0] in MAY_IMPORT else "__init__"
            if other not in {own, *BASICS, *MAY_IMPORT[own]}:
                against.add((file, other))
    assert against == EXCEPTIONS


def test_only_federated_imports_tff():
    assert set(map(package_of, users_of("tensorflow_federated"))) == {"federated"}


def test_tensorflow_is_used_only_for_datasets_and_its_own_formats():
    files = users_of("tensorflow")
    assert {f for f in files if package_of(f) not in TENSORFLOW_PACKAGES} == TENSORFLOW_FILES


WITHOUT_TENSORFLOW = """
import sys

def check(step, *absent):
    loaded = {"tensorflow", *absent} & sys.modules.keys()
    assert not loaded, f"{step} imported {loaded}"

import tff_clientdata as cd
check("the package", "duckdb")
data = cd.load("store")
check("load")
assert data.arrays("0")["x"].tolist() == list(range(0, 60, 6))
check("arrays")
views = {
    "the store": lambda: data,
    "subset": lambda: data.subset(["1", "2"]),
    "filter_clients": lambda: data.filter_clients(min_examples=1),
    "select": lambda: data.select(["y"]),
    "split_clients": lambda: data.split_clients(0.5)[1],
    "split_examples": lambda: data.split_examples(0.5)[1],
    "concatenate": lambda: cd.concatenate(list(data.split_clients(0.5))),
    "zip": lambda: cd.zip({"a": data, "b": data}),
}
for name, make in views.items():
    view = make()
    assert view.arrays(view.client_ids[0]) and view.client_sizes().all()
    check(name)
    sampler = cd.sampling.Uniform(view, 2)
    assert len(sampler(0)) == 2
    check(f"sampling {name}")
    for cohort in cd.cohorts(view, sampler, rounds=range(2), batch_size=4):
        assert len(list(cohort)) == 2 and cohort.stacked()[1].any()
    assert list(cd.pooled_batches(view, 4, seed=0))
    check(f"batches of {name}")
    assert str(cd.stats.summarize(view))
    check(f"statistics of {name}")
assert cd.sampling.Weighted(data, 2)(0) and cd.sampling.Cyclic(data, 2)(0)
assert cd.sampling.Poisson(data, 1)(0)
check("the other samplers")
assert str(cd.stats.summarize(data, label="y")) and cd.stats.label_counts(data, "y")[1].sum() == 60
check("label statistics")
"""


def test_numpy_users_never_load_tensorflow(tmp_path):
    rows = range(60)
    table = {"user": [i % 6 for i in rows], "x": list(rows), "y": [i % 4 for i in rows]}
    cd.from_table(table, client_column="user", path=tmp_path / "store")
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], cwd=tmp_path, check=True)
