"""Small stores for the tests of rounds. Making and reading them needs no TensorFlow."""

import os
import pickle
import subprocess
import sys

import numpy as np

import tff_clientdata as cd
from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.clientdata.base import ArrowClientData


def stored(element, arrays, sizes, **target):
    """Returns a store whose clients, given by id with their sizes, divide `arrays` in order."""
    with store.Writer(element, store.Target(**target)) as writer:
        writer.append(store.to_batch(element, arrays), list(sizes.values()))
        return ArrowClientData(writer.commit(store.ids.as_text(list(sizes))))


def numbered(sizes, width=2, **target):
    """Returns clients "0", "1"... whose `row` counts all examples, and whose `x` repeats it."""
    rows = np.arange(sum(sizes))
    arrays = {"row": rows, "x": np.float32(rows)[:, None].repeat(width, 1)}
    element = nested.map_leaves(lambda a: store.Feature(a.dtype.name, a.shape[1:]), arrays)
    return stored(element, arrays, {str(i): size for i, size in enumerate(sizes)}, **target)


def cohort_of(data, ids=None, round_num=0, batch_size=4, **options):
    ids = data.client_ids if ids is None else ids
    return next(cd.cohorts(data, lambda _: ids, [round_num], batch_size, **options))


def rows(cohort):
    """Returns each client's batches of `row`, by id."""
    return {i: [batch["row"].tolist() for batch in batches] for i, batches in cohort}


def joined(lists):
    return [item for own in lists for item in own]


def peak_bytes(warm_up, call):
    """Returns the most a call allocates, in a new process: `tracemalloc` counts all threads."""
    program = """if True:
        import pickle, sys, tracemalloc
        warm_up, call = pickle.load(sys.stdin.buffer)
        warm_up()
        tracemalloc.start()
        call()
        print(tracemalloc.get_traced_memory()[1])"""
    return int(run_python(program, input=pickle.dumps((warm_up, call))).stdout)


def run_python(program, **options):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=env, capture_output=True, check=False, **options)
    assert not done.returncode, done.stderr.decode()
    return done


def assert_distributed(counts, chances):
    """Checks counts against probabilities: chi-squared, within five standard deviations."""
    counts, chances = np.ravel(counts), np.ravel(chances) / np.sum(chances)
    assert not counts[chances == 0].any()
    expected, freedom = chances[chances > 0] * counts.sum(), np.count_nonzero(chances) - 1
    statistic = ((counts[chances > 0] - expected) ** 2 / expected).sum()
    assert statistic < freedom + 5 * np.sqrt(2 * freedom)
