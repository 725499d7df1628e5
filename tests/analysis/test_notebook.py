import html.parser
import pathlib
import re

import numpy as np
import pytest

import tff_clientdata as cd
from tests.analysis.federations import AWKWARD, skewed, stored
from tests.rounds.made import peak_bytes
from tff_clientdata.base.lazy import tf

ROOT = pathlib.Path(__file__).parents[2]


class Page(html.parser.HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(data._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_shows_counts_features_and_thumbnails():
    pytest.importorskip("PIL")
    page = Page(stored({"x": np.zeros((3, 8, 8)), "y": np.array([71, 72, 73])}, [0, 2, 1]))
    assert "3 clients · 3 examples · 1 empty client" in "".join(page.texts)
    assert {"float64[8,8]", "c2", "71", "72"} <= set(page.texts)
    assert page.tags.count("img") == 2


def test_an_image_is_shown_among_many_features():
    pytest.importorskip("PIL")
    columns = {f"f{i}": np.zeros(1) for i in range(20)} | {"image": np.zeros((1, 8, 8))}
    assert "img" in Page(stored(columns, [1])).tags


def test_long_floats_are_rounded_without_losing_their_size():
    page = Page(stored({"x": np.array([100 / 3, 1700000000.5, 2.0, 1e-9, np.nan])}, [5]))
    assert {"33.333333", "1700000000.5", "2.0", "1e-09", "nan"} <= set(page.texts)


def test_text_stays_text():
    values = np.array([name.encode() for name in AWKWARD], object)
    page = Page(stored(dict.fromkeys(AWKWARD, values), [1] * 5, AWKWARD[1:] + AWKWARD[:1]))
    assert "script" not in page.tags and AWKWARD[1] in page.texts
    assert "".join(page.texts).replace("\xa0", "").isprintable()


def test_size_does_not_grow_with_the_data():
    wide = stored({f"f{i}": np.array([b"x" * 10_000], object) for i in range(300)}, [1])
    assert max(len(data._repr_html_()) for data in (wide, skewed(100_000, 5))) < 20_000


def test_only_the_start_of_a_huge_client_is_read():
    data = stored({"y": np.arange(3_000_000)}, [3_000_000], memory_limit=4 << 20)
    assert "4" in Page(data).texts
    assert peak_bytes(data._repr_html_, data._repr_html_) < 1 << 20  # Of 24 MB.


def test_user_functions_are_not_run():
    calls = []

    def endless(client_id):
        calls.append(client_id)
        return tf.data.Dataset.range(3).repeat()

    data = cd.ClientData.from_clients_and_tf_fn(["a", "b"], endless)
    assert data.element_type_structure.dtype == tf.int64
    calls.clear()
    assert {"a", "b", "int64"} <= set(Page(data).texts) and not calls


def test_ragged_and_sparse_features():
    element = {"r": tf.ragged.constant([[1], [2, 3]]), "s": tf.sparse.from_dense([0, 4])}
    data = cd.ClientData.from_clients_and_tf_fn(
        ["a"], lambda _: tf.data.Dataset.from_tensors(element)
    )
    assert {"ragged [1, 2, 3]", "sparse [4]"} <= set(
        Page(data.repartition(cd.partition.IID(1))).texts
    )


def run_in_kernel(notebook, tmp_path, monkeypatch):
    """Returns the outputs of a notebook's cells."""
    nbclient, _ = map(pytest.importorskip, ["nbclient", "ipykernel"])
    traitlets = pytest.importorskip("traitlets.config")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # Jupyter chooses TCP ports before its kernel binds them, when another test may have one.
    config = traitlets.Config({"KernelManager": {"transport": "ipc", "ip": "kernel"}})
    monkeypatch.chdir(tmp_path)
    nbclient.execute(notebook, cwd=tmp_path, config=config, timeout=300, startup_timeout=300)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def test_a_notebook_without_widgets_shows_progress_and_no_warning(tmp_path, monkeypatch):
    v4 = pytest.importorskip("nbformat").v4
    code = """
import sys, time
sys.modules["ipywidgets"] = None
import tff_clientdata as cd
data = cd.from_table({"u": range(6), "x": range(6)}, "u")
slow = data.map_clients(lambda client: time.sleep(0.5) or client, workers=1)
"""
    outputs = run_in_kernel(v4.new_notebook(cells=[v4.new_code_cell(code)]), tmp_path, monkeypatch)
    assert {output["name"] for output in outputs} == {"stdout"}
    assert re.search(r"map_clients: +\d+%", "".join(output["text"] for output in outputs))


def test_the_tour_runs(tmp_path, monkeypatch):
    nbformat, *_ = map(pytest.importorskip, ["nbformat", "sklearn", "matplotlib"])
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = run_in_kernel(notebook, tmp_path, monkeypatch)
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    kinds = [kind for output in outputs for kind in output.get("data", ())]
    assert kinds.count("image/png") == 4 and "text/html" in kinds
    printed = "".join(output.get("text", "") for output in outputs)
    assert float(re.search(r"Test accuracy: ([\d.]+)", printed)[1]) > 0.85


def test_shows_missing_values_and_attributes():
    columns = {f"f{i}": np.zeros(3) for i in range(20)} | {"late": np.array([np.nan, 1, np.nan])}
    page = Page(stored(columns, [2, 1]).with_attributes({AWKWARD[1]: [AWKWARD[1], "b"]}))
    at = page.texts.index("late")
    assert "Missing" in page.texts and page.texts[at : at + 3] == ["late", "float64", "2"]
    assert f"{AWKWARD[1]} (1), b (1)" in page.texts and "script" not in page.tags
