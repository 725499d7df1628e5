"""The function steps beside pandas and Hugging Face `datasets`: python -m benchmarks.pipelines."""

import os
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import tff_clientdata as cd
from benchmarks.compare import Report, medians
from tff_clientdata.base import threads

os.environ["HF_DATASETS_OFFLINE"] = "1"


def visits(num_clients, per_client):
    rng, count = np.random.default_rng(0), num_clients * per_client
    return pd.DataFrame(
        {
            "user": np.char.zfill(np.arange(num_clients).astype(str), 6).repeat(per_client),
            "age": rng.integers(0, 90, count),
            "kg": rng.normal(70, 10, count),
            "m": rng.normal(1.7, 0.1, count),
        }
    )


def column(data, name):
    return cd.export.to_arrow(data.select(name))[name].to_numpy()


def small_clients(report):
    """Centres a feature within each client. pandas' result must then be imported."""
    frame = visits(10_000, 20)
    data = cd.from_table(frame, "user")

    def theirs():
        mapped = frame.groupby("user").apply(
            lambda own: pd.DataFrame({"kg": own["kg"] - own["kg"].mean(), "age": own["age"]}),
            include_groups=False,
        )
        return cd.from_table(mapped.reset_index(level="user"), "user")

    def ours():
        return data.map_clients(lambda own: {"kg": own["kg"] - own["kg"].mean(), "age": own["age"]})

    ours()  # The first step of a program imports its modules.
    times, results = timed(theirs, ours, least=0)
    np.testing.assert_allclose(*(column(own, "kg") for own in results), atol=1e-9)
    report.row("`map_clients`, 10,000 clients of 20", "pandas `apply`, imported", *times, must=5)


def row_steps(report, folder):
    """Both sides read a table on disk, give the function NumPy arrays, and write to disk."""
    import datasets

    datasets.disable_progress_bars()
    datasets.disable_caching()
    frame = visits(10_000, 20)
    frame["note"] = [f"visit {row} of the year, with nothing to report" for row in frame.index]
    data = cd.from_table(frame, "user")
    datasets.Dataset.from_pandas(frame).save_to_disk(folder)
    # Without dtype=None, `datasets` would narrow the floats.
    table = datasets.load_from_disk(folder).with_format("numpy", dtype=None)
    for step, method, fn, name in [
        ("with_features", "map", lambda b: {"bmi": b["kg"] / b["m"] ** 2}, "bmi"),
        ("filter_examples", "filter", lambda b: b["age"] >= 18, "age"),
        ("with_features", "map", lambda b: {"words": [len(t.split()) for t in b["note"]]}, "words"),
    ]:
        # Lists are its faster format for text.
        own = table.with_format(None) if name == "words" else table
        times, (theirs, ours) = timed(
            lambda own=own, method=method, fn=fn: getattr(own, method)(fn, batched=True),
            lambda step=step, fn=fn: getattr(data, step)(fn),
        )
        np.testing.assert_array_equal(theirs.with_format("arrow")[:][name], column(ours, name))
        work = f"`{step}`, 200,000 rows, {'text' if name == 'words' else 'numbers'}"
        report.row(work, f"`datasets` batched `{method}`", *times, must=2)


def second_core(report):
    """The time with workers includes starting and ending them."""
    data = cd.from_table(visits(400, 5), "user")

    def costly(client):
        return {"x": [sum(step * step % age for step in range(1, 60_000)) for age in ages(client)]}

    def ages(client):
        return (client["age"] + 1).tolist()

    times, results = timed(
        lambda: data.map_clients(costly, workers=1),
        lambda: data.map_clients(costly),
    )
    np.testing.assert_array_equal(*(column(own, "x") for own in results))
    cores = threads.count()
    must = 1.6 if cores > 1 else None
    report.row(f"A costly Python function, {cores} cores", "`workers=1`", *times, must=must)


def timed(*sides, least=3):
    """Returns each side's median time and its result. With `least=0`, each runs only once."""
    results, times = [], []
    for side in sides:
        began = time.perf_counter()
        results.append(side())
        times.append(time.perf_counter() - began)
    return medians(*sides, least=least) if least else times, results


def main():
    report = Report("Preprocessing steps")
    small_clients(report)
    with tempfile.TemporaryDirectory() as folder:
        row_steps(report, folder)
    second_core(report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
