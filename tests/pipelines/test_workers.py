"""Steps in several processes, which give what one process would."""

import os
import time

import numpy as np
import psutil
import pytest

import tff_clientdata as cd
from tests.pipelines.made import everything, pooled, table

SETTINGS = {"offset": 0}


@pytest.fixture(scope="module")
def data():
    return table([0, 700, 3, 0, 40] * 3)[0]


def processes(result):
    return set(pooled(result, "pid"))


def workers_left():
    return [own for own in psutil.Process().children() if "LokyProcess" in " ".join(own.cmdline())]


def test_workers_run_lambdas_and_give_the_same_result(data, monkeypatch):
    monkeypatch.setitem(SETTINGS, "offset", 5)  # A worker that imported this module would miss it.

    def run(workers):
        added = data.with_features(
            # Like padding, `m` shows where the batches end.
            lambda b: {"m": [f"{b['n'][-1]}"] * len(b["n"]), "pid": [os.getpid()] * len(b["n"])},
            workers=workers,
        )
        kept = added.filter_examples(lambda b: b["n"] % 7 > SETTINGS["offset"], workers=workers)
        mapped = kept.map_clients(
            lambda c, rng: c | {"m": rng.permutation(c["m"]), "pid": c["pid"] * 0 + os.getpid()},
            workers=workers,
        )
        assert (len(processes(added)) > 1) == (workers > 1)
        assert (processes(mapped) != {os.getpid()}) == (workers > 1)
        return everything(mapped.select(["n", "word", "tokens", "m"]))

    assert run(2) == run(1)
    assert not workers_left()


def test_only_large_work_starts_workers_by_itself(data, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_THREADS", "2")
    here = os.getpid()

    def slow_here(client):
        time.sleep(0.05 * (os.getpid() == here))
        return {"pid": [os.getpid()]}

    assert processes(data.map_clients(lambda _: {"pid": [os.getpid()]})) == {here}
    assert len(processes(table([1] * 2000)[0].map_clients(slow_here))) > 1


@pytest.mark.parametrize("kind", ["vocabulary", "global generator", "open file"])
def test_a_function_that_workers_would_get_wrong_runs_here(data, kind, caplog, tmp_path):
    def run(workers):
        vocabulary = {}
        np.random.seed(0)
        with open(tmp_path / "log", "w") as file:
            fn = {
                # Its state first changes well after the first batch.
                "vocabulary": lambda n: vocabulary.setdefault(n // 900, len(vocabulary)),
                "global generator": lambda n: np.random.rand(),
                "open file": lambda n: file.write(str(n)),
            }[kind]
            return data.with_features(lambda b: {"v": [*map(fn, b["n"])]}, workers=workers)

    assert everything(run(2)) == everything(run(1))
    assert "goes on in one process" in caplog.text


@pytest.mark.parametrize("dies", [False, True])
def test_a_failure_in_a_worker_leaves_nothing(data, tmp_path, dies):
    here = os.getpid()

    def fn(client, client_id):
        if client_id == "c4":
            os._exit(1) if dies and os.getpid() != here else int("x")
        return client

    kind, message = (RuntimeError, "worker process died") if dies else (cd.InputError, "'c4'. Val")
    with pytest.raises(kind, match=message):
        data.map_clients(fn, workers=2, path=tmp_path / "s")
    assert not os.listdir(tmp_path) and not workers_left()
