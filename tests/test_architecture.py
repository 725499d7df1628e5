"""Imports point one way, and TensorFlow loads only for those who ask for it."""

import ast
import collections
import functools
import graphlib
import pathlib
import re
import subprocess
import sys

import pytest

import tff_clientdata as cd

NAME = "tff_clientdata"
ROOT = pathlib.Path(cd.__file__).parent

# A package imports only those on earlier lines.
LAYERS = [
    {"base"},
    {"files"},
    {"partition", "store"},
    {"augment", "formats"},
    {"ingest", "sources"},
    {"protos", "tfdata"},
    {"analysis", "export", "federated", "pipelines", "rounds"},
    {"adapters"},
    {"clientdata"},
    {"importers", "prepare", "skew"},
    {"hosted", "spark"},
    {"baselines"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
LAYER_OF = {package: number for number, layer in enumerate(LAYERS) for package in layer}
TENSORFLOW_PACKAGES = {"baselines", "clientdata", "protos", "federated", "base", "tfdata"}
TENSORFLOW_FILES = {
    "cli/parsing.py",  # The specs of records.
    "export/tfrecords.py",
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
    for_checkers = [
        line
        for node in nodes
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for line in node.body
    ]
    nodes = [node for node in nodes if node not in for_checkers]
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
    assert set(map(package_of, files)) == LAYER_OF.keys()


def module_of(name):
    """The file that a dotted name of this library's is in, without its suffix."""
    for stop in range(len(name), 0, -1):
        for file in ("/".join(name[1:stop]), "/".join([*name[1:stop], "__init__"])):
            if (ROOT / f"{file}.py").is_file():
                return file


def imports():
    """The modules that each module imports. `base/lazy.py` only holds stand-ins for others."""
    found = collections.defaultdict(set)
    for file, name in uses():
        if name[0] == NAME and file != "base/lazy.py":
            is_stand_in = name[1:] == ["base", "lazy", "tfdata"]
            found[file[:-3]].add("tfdata/__init__" if is_stand_in else module_of(name))
    return found


def test_imports_point_one_way():
    against = {
        (file, other)
        for file, others in imports().items()
        for other in others
        if package_of(other) != package_of(file)
        and LAYER_OF[package_of(other)] >= LAYER_OF[package_of(file)]
    }
    assert not against


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(imports()).prepare()  # Which raises, and names the circle.


def private_names(source):
    """The private names that some source defines, and those that it uses on other objects."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            used.update(alias.name for alias in node.names)
    return [{name for name in names if re.fullmatch("_[^_].*", name)} for names in (defined, used)]


def test_every_kind_of_private_name_is_seen():
    source = "from a import _b\n_c = d._e\ndef _f(self): self._g = self._h, d.__len__"
    assert private_names(source) == [{"_c", "_f", "_g"}, {"_b", "_e", "_h"}]


def test_no_package_uses_the_private_names_of_another():
    defined, used = collections.defaultdict(set), collections.defaultdict(set)
    for path in ROOT.rglob("*.py"):
        package = package_of(path.relative_to(ROOT).as_posix())
        for found, names in zip((defined, used), private_names(path.read_bytes()), strict=True):
            found[package] |= names
    ours = set().union(*defined.values()) - set(dir(collections.namedtuple("Public", ())))
    assert not {(p, name) for p in used for name in (used[p] - defined[p]) & ours}


def test_only_federated_imports_tff():
    assert set(map(package_of, users_of("tensorflow_federated"))) == {"federated"}


def test_tensorflow_is_used_only_for_datasets_and_its_own_formats():
    files = users_of("tensorflow")
    assert {f for f in files if package_of(f) not in TENSORFLOW_PACKAGES} == TENSORFLOW_FILES


# Private modules, and the private attributes that a dataset, an op, a graph or a spec has.
PRIVATE_TO_TENSORFLOW = re.compile(
    r"""\btensorflow(\.|\s+import\s+)(python|core|compiler|_api)\b | __internal__ | autograph_info__
    | \b(tf|op|graph|dataset|spec|tensor|iterator|options)(\.\w+)*\._(?!_|tff_clientdata|fields)
    | \._(variant_tensor\w*|inputs\(|set_attr|flat_(types|shapes|structure)|numpy\()
    | _tf_data_function | _scoped_allocator | experimental_attributes""",
    re.VERBOSE,
)


@pytest.mark.parametrize(
    "line",
    [
        "import tensorflow.python.ops",
        "from tensorflow.core.framework import graph_pb2",
        "from tensorflow import python",
        "tf.__internal__.EagerTensor",
        "make()._variant_tensor",
        "function.graph._functions",
    ],
)
def test_every_kind_of_private_tensorflow_name_is_seen(line):
    assert PRIVATE_TO_TENSORFLOW.search(line)


def test_private_tensorflow_names_stay_in_the_accelerator():
    found = {
        (path.relative_to(ROOT).as_posix(), match[0])
        for path in ROOT.rglob("*.py")
        for match in PRIVATE_TO_TENSORFLOW.finditer(path.read_text("utf-8"))
    }
    assert found and not {pair for pair in found if not pair[0].startswith("tfdata/accel/")}


def test_only_the_gate_imports_the_accelerator():
    files = {file for file, name in uses() if name[:3] == [NAME, "tfdata", "accel"]}
    assert {file for file in files if not file.startswith("tfdata/accel/")} == {"tfdata/gate.py"}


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
