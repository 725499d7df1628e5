"""A temporary store lasts as long as its last user, and no longer."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

MAKE = "cd.from_table({'c': np.arange(9000) % 3000, 'x': np.ones((9000, 30))}, 'c')"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_TMPDIR", str(tmp_path))
    return tmp_path


def make():
    return cd.from_table({"c": np.arange(9000) % 3000, "x": np.ones((9000, 30))}, "c")


def left(root):
    gc.collect()
    return os.listdir(root)


def traced(data):
    box = [data]
    function = tf.function(lambda i: box.pop().serializable_dataset_fn(i), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([], tf.string))


def halved(data):
    return data.subset(data.client_ids[:2000]).split_examples(1)[1]


USERS = {
    "array": (lambda d: d.arrays("7")["x"], lambda x: x.sum() == 90),
    "dataset": (lambda d: d.create_tf_dataset_for_client("7"), lambda d: len(list(d)) == 3),
    "iterator": (
        lambda d: iter(halved(d).create_tf_dataset_from_all_clients().batch(9000)),
        lambda iterator: len(next(iterator)["x"]) == 2000,
    ),
    "function": (traced, lambda read: len(list(read(tf.constant("7")))) == 3),
    "pickle": (pickle.dumps, lambda blob: pickle.loads(blob).arrays("7")["x"].sum() == 90),
}


@pytest.mark.parametrize("name", USERS)
def test_it_outlives_its_maker_and_goes_with_its_last_user(root, name):
    take, works = USERS[name]
    user = take(make())
    gc.collect()
    assert works(user)
    del user
    assert not left(root)


def run(program, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(
        f"import gc, os, numpy as np, multiprocessing as mp, tff_clientdata as cd\n{program}"
    )
    return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_may_be_the_last_user(root, tmp_path_factory, method):
    program = f"""
def work(data, dropped):
    dropped.wait()
    print(os.path.exists(data.path), data.arrays('7')['x'].sum())

if __name__ == '__main__':
    context = mp.get_context('{method}')
    dropped = context.Event()
    worker = context.Process(target=work, args=({MAKE}, dropped))
    worker.start()
    gc.collect()
    dropped.set()
    worker.join()
"""
    assert run(program, tmp_path_factory.mktemp("program")).stdout == "True 90.0\n"
    assert not left(root)


def test_a_killed_users_store_goes_when_the_next_is_made(root, tmp_path_factory):
    run(f"data = {MAKE}; os.kill(os.getpid(), 9)", tmp_path_factory.mktemp("program"))
    (abandoned,) = (name for name in left(root) if (root / name).is_dir())
    assert [os.path.basename(make().path)] != [abandoned] and not left(root)


def test_a_killed_worker_does_not_keep_it(root, tmp_path_factory):
    program = f"""
data = {MAKE}
if not os.fork():
    os.kill(os.getpid(), 9) if data.arrays('7')['x'].sum() == 90 else os._exit(1)
print(os.wait()[1], os.path.exists(data.path))
del data
gc.collect()
print(os.listdir(os.environ['TFF_CLIENTDATA_TMPDIR']))
"""
    assert run(program, tmp_path_factory.mktemp("program")).stdout == "9 True\n[]\n"


def test_a_sweep_leaves_a_live_processs_store(root, tmp_path_factory):
    data = make()
    assert not run(MAKE, tmp_path_factory.mktemp("program")).returncode
    assert cd.load(data.path).arrays("7")["x"].sum() == 90


def test_many_cost_one_descriptor_and_the_same_work_each(root, tmp_path_factory):
    program = """
import sys
events, stores = [], []
sys.addaudithook(lambda event, _: event in ("open", "os.listdir") and events.append(event))
for _ in range(3):
    events.clear()
    stores += [cd.from_table({"c": [1], "x": [2]}, "c") for _ in range(50)]
    print(len(events), len(os.listdir("/dev/fd")))
"""
    output = run(program, tmp_path_factory.mktemp("program")).stdout
    _, (work, descriptors), (later_work, later_descriptors) = (
        map(int, line.split()) for line in output.splitlines()
    )
    assert later_work < 1.4 * work and later_work < 50 * 50 and later_descriptors == descriptors
