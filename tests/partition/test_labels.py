"""Which columns count as labels."""

import numpy as np
import pytest

import tff_clientdata as cd

P = cd.partition
RNG = np.random.default_rng(0)
KWH = RNG.gamma(4, 3, 2000)
SCHEMES = [
    P.Dirichlet(4, by="y", alpha=0.01),
    P.DirichletPerClient(4, by="y", alpha=0.01),
    P.Pachinko(4, by="y", coarse="all"),
    P.Pathological(4, by="y", classes_per_client=2, drop_remainder=True),
]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda x: type(x).__name__)


def partitioned(y, scheme):
    return cd.from_table({"y": y, "all": np.zeros(len(y), int)}, partitioner=scheme)


@each_scheme
@pytest.mark.parametrize(
    "y",
    [
        KWH,
        KWH[:12],
        KWH.round(1).astype(np.float32),
        (KWH * 1000).astype(int),
        (KWH * 1000).round(),
        (KWH * 1e6).astype(int).astype("datetime64[s]"),
        np.array([f"row {i}" for i in range(200)]),
    ],
    ids=["float", "few rows", "rounded", "integer", "whole float", "time", "id"],
)
def test_a_measurement_is_not_dealt_out_as_classes(scheme, y):
    with pytest.raises(cd.InputError, match=r"'y' has .* different values.*Continuous"):
        partitioned(y, scheme)


@each_scheme
@pytest.mark.parametrize(
    "y",
    [
        RNG.integers(1, 11, 400) / 2,
        RNG.integers(100, size=2000).astype(float),
        np.concatenate([np.arange(300), RNG.integers(20, size=700)]),
    ],
    ids=["half stars", "whole floats", "long tail"],
)
def test_classes_are_dealt_out_whatever_their_type(scheme, y):
    assert len(partitioned(y, scheme)) == 4


@pytest.mark.parametrize("scheme", [*SCHEMES, P.Shards(2, by="y"), P.Grouped("y", 1)], ids=repr)
@pytest.mark.parametrize("columns", [None, ["all"]])
def test_missing_text_is_refused_as_a_missing_number_is(tmp_path, scheme, columns):
    (tmp_path / "t.csv").write_text("y,all\n" + "cat,0\ndog,0\n,0\n" * 10)
    with pytest.raises(cd.InputError, match=r"'y' has a missing value .* row 2"):
        cd.from_table(tmp_path / "t.csv", partitioner=scheme, columns=columns)


def test_missing_text_does_not_become_a_functions_client():
    table = {"town": ["Lund", None, "Pisa"]}
    with pytest.raises(cd.InputError, match="None to leave them out"):
        cd.from_table(table, partitioner=lambda town: town)
    kept = cd.from_table(table, partitioner=lambda town: [name or None for name in town])
    assert kept.client_ids == ["Lund", "Pisa"]
