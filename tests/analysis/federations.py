"""Small stores with chosen sizes, empty clients included."""

import numpy as np

import tff_clientdata as cd
from tff_clientdata import store

AWKWARD = ["$\\nosuch{$", "<script>x</script>", "\x1b[31mred\x07", "[bold]a[/b]", "_b\u202e\n"]


def stored(columns, sizes, ids=None, path=None, memory_limit=None):
    element = {
        name: store.Feature("string" if a.dtype == object else a.dtype.name, a.shape[1:])
        for name, a in columns.items()
    }
    with store.Writer(element, store.Target(path, False, memory_limit)) as writer:
        writer.append(store.to_batch(element, columns), np.asarray(sizes))
        return cd.ArrowClientData(writer.commit(ids or [f"c{i}" for i in range(len(sizes))]))


def skewed(num_clients, num_labels, **options):
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 12, num_clients)
    return stored({"y": rng.integers(num_labels, size=sizes.sum())}, sizes, **options)
