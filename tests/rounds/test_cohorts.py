import collections
import gc
import itertools
import math
import pickle
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import (
    assert_distributed,
    cohort_of,
    joined,
    numbered,
    peak_bytes,
    rows,
    run_python,
    stored,
)
from tff_clientdata.base import nested
from tff_clientdata.rounds import loader
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Feature, shards, values

SIZES = [0, 1, 3, 4, 8, 11]


@pytest.fixture(scope="module")
def data():
    return numbered(SIZES)


def jitter(batch, rng):
    return {"row": batch["row"] + rng.random(len(batch["row"]))}


def expected_sizes(size, batch_size, epochs, max_steps, drop_remainder, wrap):
    """The batching rules, spelt out for one client."""
    batch_size, epochs = batch_size or max(size, 1), epochs or 100
    run, repeats = (size * epochs, 1) if wrap else (size, epochs)
    sizes = [min(batch_size, run - start) for start in range(0, run, batch_size)]
    sizes = [s for s in sizes if s == batch_size or not drop_remainder] * repeats
    return [batch_size if wrap else s for s in sizes][:max_steps]


@pytest.mark.parametrize("batch_size", [1, 4, None])
@pytest.mark.parametrize(("epochs", "max_steps"), [(1, None), (3, None), (2, 3), (None, 5)])
def test_every_combination_of_options(data, batch_size, epochs, max_steps):
    flags = [False, True]
    for cap, drop, wrap, shuffle in itertools.product([None, 5], flags, flags, flags):
        options = {"max_examples": cap, "drop_remainder": drop, "wrap": wrap, "shuffle": shuffle}
        cohort = cohort_of(data, None, 0, batch_size, epochs=epochs, max_steps=max_steps, **options)
        usable = [min(size, cap or size) for size in SIZES]
        assert cohort.num_examples.tolist() == usable
        assert cohort.num_steps.tolist() == [len(batches) for _, batches in cohort]
        for (client_id, batches), size in zip(rows(cohort).items(), usable, strict=True):
            rule = expected_sizes(size, batch_size, epochs, max_steps, drop, wrap)
            assert [len(batch) for batch in batches] == rule
            visited, own = joined(batches), data.arrays(client_id)["row"].tolist()
            assert set(visited) <= set(own) and len(set(visited)) <= size
            length = size - size % (batch_size or 1) if drop and not wrap else size
            for start in range(0, len(visited), length or 1):
                epoch = visited[start : start + length]
                assert len(set(epoch)) == len(epoch)
                assert shuffle or epoch == own[: len(epoch)]


@pytest.mark.parametrize("width", [1, 400])
@pytest.mark.parametrize("giant", [[], [30_000]])
def test_clients_of_many_blocks_and_sizes(monkeypatch, width, giant):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    sizes = [*[7, 0, 1, 2] * 300, *[size // width * 2 for size in giant], 0]
    data = numbered(sizes, width, memory_limit=1 << 16)
    assert giant or len(source_of(data).store.block_ends) > 1 or width == 1
    for view in (data, data.subset(data.client_ids[::-1]).select(["x", "row"])):
        ids = cd.sampling.Uniform(view, len(view))(0)
        for client_id, batches in cohort_of(view, ids, batch_size=500):
            assert all((batch["x"] == batch["row"][:, None]).all() for batch in batches)
            visited = joined(batch["row"].tolist() for batch in batches)
            assert sorted(visited) == data.arrays(client_id)["row"].tolist()


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
@pytest.mark.parametrize("nest", [dict, collections.OrderedDict, lambda flat: (flat,)])
def test_a_wide_table_keeps_its_columns_apart_and_in_order(memory_limit, nest):
    sizes = {"a": 70, "b": 0, "c": 45, "d": 90}
    dtypes = [*["float32", "int64", "bool", "complex64"] * 9, "int8"]
    table = {f"c{40 - i}": (np.arange(205) % (i + 2)).astype(d) for i, d in enumerate(dtypes)}
    table |= {"row": np.arange(205), "pair": np.arange(410).reshape(-1, 2)}
    element = {key: Feature(a.dtype.name, a.shape[1:]) for key, a in table.items()}
    data = stored(nest(element), nest(table), sizes, memory_limit=memory_limit)
    assert (len(source_of(data).store.block_ends) > 1) == bool(memory_limit)
    cohort = cohort_of(data, ["d", "b", "a", "c"], batch_size=32, epochs=2)
    stacks, mask = cohort.stacked()
    batches = joined(own for _, own in cohort)
    for batch in [*batches, nested.map_leaves(lambda stack: stack[mask], stacks)]:
        assert type(batch) is type(nest(table))
        (flat,) = batch if type(batch) is tuple else [batch]
        assert list(flat) == list(table)
        for key, column in table.items():
            np.testing.assert_array_equal(flat[key], column[flat["row"]])
            assert flat[key].dtype == column.dtype
    assert sorted(flat["row"]) == sorted([*range(205)] * 2)


class TestRandomness:
    @pytest.mark.parametrize("size", [4, 60, 4096])
    def test_first_places_and_neighbours_are_uniform(self, size):
        data = numbered([size] * 10)
        loop = cd.cohorts(data, lambda _: data.client_ids, 400, None, max_steps=1)
        drawn = np.array([own[0]["row"][[0, 1, -1]] % size for c in loop for _, own in c])
        quarters = (4 * drawn // size) @ [16, 4, 1]
        each = size // 4
        ways = [
            math.prod(math.perm(each, cell.count(quarter)) for quarter in range(4))
            for cell in itertools.product(range(4), repeat=3)
        ]
        assert_distributed(np.bincount(quarters, minlength=64), np.array(ways, float))

    def test_all_orders_are_as_likely_in_every_epoch_and_client(self):
        batches = rows(cohort_of(numbered([3] * 3000), epochs=2)).values()
        orders = list(itertools.permutations(range(3)))
        drawn = np.array([[orders.index(tuple(np.mod(b, 3))) for b in own] for own in batches])
        assert_distributed(np.bincount(drawn @ [6, 1]), np.ones(36))
        assert_distributed(np.bincount(drawn[:, 0].reshape(-1, 2) @ [6, 1]), np.ones(36))

    def test_a_cap_draws_uniformly(self):
        visited = joined(
            map(joined, rows(cohort_of(numbered([5] * 2000), max_examples=2)).values())
        )
        counts = np.bincount(np.reshape(visited, (-1, 2)) % 5 @ [5, 1], minlength=25)
        assert_distributed(counts, 1 - np.eye(5))

    @pytest.mark.parametrize("options", [{}, {"max_examples": 6}, {"transform": jitter}])
    def test_batches_depend_on_seed_round_and_id_only(self, data, options):
        def batches(source=data, ids=None, round_num=2, seed=0):
            return rows(cohort_of(source, ids, round_num, epochs=2, seed=seed, **options))["5"]

        alone = batches(ids=["5"])
        assert alone == batches() == batches(data.subset(["5", "1"])) == batches(seed=np.int64(0))
        others = [batches(round_num=3), batches(round_num=1, seed=1), batches(seed=None)]
        assert len({str(own) for own in [alone, *others, batches(seed=None)]}) == 5

    def test_a_step_cap_keeps_the_first_batches(self):
        data = numbered([9, 5000])
        whole = rows(cohort_of(data, epochs=3))
        assert rows(cohort_of(data, epochs=3, max_steps=5)) == {i: whole[i][:5] for i in whole}

    def test_each_client_has_its_own_noise(self):
        noise = np.ravel([*rows(cohort_of(numbered([1] * 50), transform=jitter)).values()]) % 1
        assert len(set(noise.round(9))) == 50

    def test_resuming_replays_nothing(self, data):
        asked = []

        def run(rounds):
            def sampler(round_num):
                asked.append(round_num)
                return cd.sampling.Cyclic(data, 4)(round_num)

            return [(c.round_num, rows(c)) for c in cd.cohorts(data, sampler, rounds, 2, 2)]

        unbroken = run(8)
        for start in range(9):
            asked.clear()
            assert run(range(start, 8)) == unbroken[start:]
            assert asked == list(range(start, 8))


def test_a_client_sampled_twice_comes_twice(data):
    cohort = cohort_of(data, np.array(["5", "1", "5"]))
    first, _, second = (batches[0]["row"] for _, batches in cohort)
    assert cohort.client_ids == ["5", "1", "5"] and cohort.num_examples.tolist() == [11, 1, 11]
    assert (first == second).all() and not np.shares_memory(first, second)


def test_an_empty_round(data):
    cohort = cohort_of(data, [])
    assert len(cohort) == 0 and list(cohort) == cohort.datasets() == cohort.client_ids == []
    assert cohort.num_examples.dtype == np.int64 and "0 clients" in repr(cohort)


def test_batches_are_the_callers_own_and_outlive_later_rounds():
    data = numbered([100] * 4, width=400)
    loop = cd.cohorts(data, cd.sampling.Uniform(data, 2), 12, 50)
    kept = [next(iter(cohort))[1][0] for cohort in loop]
    assert all((batch["x"] == batch["row"][:, None]).all() for batch in kept)
    kept[0]["x"][:] = -1
    assert all(data.arrays(i)["x"].min() >= 0 for i in data.client_ids)


@pytest.mark.parametrize("view", [lambda data: data, lambda data: data.preprocess(lambda d: d)])
@pytest.mark.parametrize(("dtype", "value"), [("int64", 1), ("string", b"a")])
def test_changing_an_example_leaves_the_next_epoch_as_it_is(view, dtype, value):
    feature = Feature(dtype, (None,))
    examples = values.objects(np.full(size, value, feature.numpy_dtype) for size in (1, 2))
    ((_, (batch, later)),) = cohort_of(view(stored(feature, examples, {"a": 2})), epochs=2)
    batch[0] += value
    assert set(batch[0]) == {value + value} and set(np.concatenate(later)) == {value}


def test_a_cohort_pickles(data):
    cohort = cohort_of(data, epochs=2)
    assert rows(cohort) == rows(pickle.loads(pickle.dumps(cohort)))


@pytest.mark.parametrize("cap", [{"max_examples": 10}, {"max_steps": 3}])
def test_a_cap_on_a_huge_client_copies_little(cap):
    count = 300_000
    arrays = {"row": np.arange(count), "text": np.arange(count).astype("S").astype(object)}
    data = stored({"row": Feature("int64"), "text": Feature("string")}, arrays, {"a": count})
    ((_, batches),) = cohort_of(data, **cap)
    assert all([int(text) for text in b["text"]] == b["row"].tolist() for b in batches)
    assert max(batch["row"].max() for batch in batches) > count / 2
    read = partial(cohort_of, data, **cap)
    assert peak_bytes(read, read) < count


@pytest.mark.parametrize("offset", [1, 2])
def test_damaged_text_is_reported(tmp_path, offset):
    texts = np.array([b"a" * 77, b"b" * 101, b"c" * 5], object)
    data = stored(Feature("string"), texts, {"a": 2, "b": 1}, path=tmp_path / "store")
    shard = tmp_path / "store" / source_of(data).store.manifest.shards[0].name
    offsets = np.array([0, 77, 178, 183])
    start = shard.read_bytes().index(offsets.tobytes())
    overwrite(shard, start + 8 * offset, np.int64(1 << 40).tobytes())
    with pytest.raises(cd.StoreError, match="damaged"):
        cohort_of(cd.load(tmp_path / "store"), ["a"])


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


@pytest.mark.parametrize("size", [-1, 1 << 40])
def test_a_damaged_size_is_reported(tmp_path, size):
    source = source_of(numbered([3, 4], path=tmp_path / "store")).store
    start = source.clients_file.offset_of(source.sizes)
    overwrite(tmp_path / "store" / source.manifest.clients.name, start, np.int64(size).tobytes())
    for read in (cohort_of, partial(cd.stats.label_counts, label="row")):
        with pytest.raises(cd.StoreError, match="damaged"):
            read(cd.load(tmp_path / "store"))


def test_a_damaged_shape_is_reported(tmp_path):
    examples = values.objects([np.ones((77, 101), np.int8)])
    data = stored(Feature("int8", (None, None)), examples, {"a": 1}, path=tmp_path / "store")
    shard = tmp_path / "store" / source_of(data).store.manifest.shards[0].name
    overwrite(shard, shard.read_bytes().index(np.array([77, 101]).tobytes()), b"\0")
    for read in (cohort_of, lambda data: next(cd.pooled_batches(data, 1))):
        with pytest.raises(cd.StoreError, match="damaged"):
            read(cd.load(tmp_path / "store"))


def visit_within_small_bounds(data):
    loader.READY_BYTES, loader._GROUP_BYTES = 100_000, 50_000
    return [None for _ in cohort_of(data)]


@pytest.mark.parametrize("view", [lambda data: data, lambda data: data.split_examples(0.1)[0]])
def test_long_texts_count_by_their_size(view):
    texts = np.array([b"%80000d" % row for row in range(1000)], object)
    sizes = {str(i): 5 for i in range(200)}
    data = view(stored({"text": Feature("string")}, {"text": texts}, sizes))
    visit = partial(visit_within_small_bounds, data)
    assert peak_bytes(visit, visit) < 2_000_000  # Of 80,000,000.


def test_a_cohort_past_the_memory_bound_is_read_as_it_is_used(monkeypatch):
    data = numbered([20] * 200, width=200)
    whole = cohort_of(data)
    monkeypatch.setattr(loader, "READY_BYTES", 100_000)
    monkeypatch.setattr(loader, "_GROUP_BYTES", 50_000)
    visit = partial(visit_within_small_bounds, data)
    assert peak_bytes(partial(cohort_of, data), visit) < 500_000  # Of 3,200,000.
    bounded = cohort_of(data)
    assert rows(bounded) == rows(whole)
    assert (bounded.stacked()[0]["x"] == whole.stacked()[0]["x"]).all()
    assert [*map(rows, bounded.split(3))] == [*map(rows, whole.split(3))]


class TestWorkers:
    @pytest.mark.parametrize("count", [1, 2, 5, 40])
    def test_shares_are_balanced_and_hold_the_same_batches(self, count):
        data = numbered(np.random.default_rng(0).integers(30, size=30).tolist())
        whole = cohort_of(data, transform=jitter)
        shares = [
            cohort_of(data, transform=jitter, worker=w, num_workers=count) for w in range(count)
        ]
        assert [*map(rows, shares)] == [*map(rows, whole.split(count))]
        assert sorted(joined(rows(share).items() for share in shares)) == sorted(
            rows(whole).items()
        )
        loads = [share.num_examples.sum() for share in shares]
        assert max(loads) - min(loads) <= (3 if count <= 5 else 29)

    def test_they_need_a_seed(self, data):
        with pytest.raises(cd.InputError, match="same seed"):
            cd.cohorts(data, cd.sampling.Uniform(data, 2), 1, 4, seed=None, num_workers=2)
        with pytest.raises(cd.InputError, match="same seed"):
            cd.cohorts(data, cd.sampling.Uniform(data, 2, seed=None), 1, 4, num_workers=2)

    def test_they_agree_without_reading_where_sizes_are_random(self, data):
        import tensorflow as tf

        thinned = data.preprocess(lambda d: d.filter(lambda _: tf.random.uniform([]) < 0.5))
        shares = [cohort_of(thinned, worker=w, num_workers=2) for w in range(2)]
        assert [s.client_ids for s in shares] == [s.client_ids for s in cohort_of(data).split(2)]
        for share in shares:
            assert [len(joined(b)) for b in rows(share).values()] == share.num_examples.tolist()


class TestPrefetch:
    @pytest.fixture(autouse=True)
    def no_thread_is_left(self):
        before = set(threading.enumerate())
        yield
        gc.collect()
        assert not [t for t in set(threading.enumerate()) - before if "tff_clientdata" in t.name]

    @pytest.mark.parametrize("depth", [0, 1, 3])
    def test_it_runs_just_so_far_ahead_and_may_be_abandoned(self, data, depth):
        asked, made = [], threading.Semaphore(0)

        def sampler(round_num):
            asked.append(round_num)
            return ["1"]

        loop = cd.cohorts(
            data, sampler, None, 4, prefetch=depth, transform=lambda *_: made.release()
        )
        next(loop)
        assert all(made.acquire(timeout=60) for _ in range(depth + 1))
        assert asked == list(range(depth + 1)) and not made.acquire(blocking=False)

    @pytest.mark.parametrize("depth", [None, 3])
    def test_rounds_are_the_same_in_whichever_thread(self, depth):
        data = numbered([2, 300, 5, 400, 1, 3], width=2000)
        sampler, threads = cd.sampling.Uniform(data, 2), set()
        found = []
        for cohort in cd.cohorts(data, sampler, 20, 50, prefetch=depth):
            found.append(rows(cohort))
            threads |= {thread.name for thread in threading.enumerate()}
        assert found == [*map(rows, cd.cohorts(data, sampler, 20, 50, prefetch=0))]
        assert any("tff_clientdata" in name for name in threads)

    @pytest.mark.parametrize("kind", ["sampler", "availability", "subclass", "rounds"])
    def test_selection_may_depend_on_the_training_so_far(self, kind):
        data, loss = numbered([1] * 6), np.arange(6.0, 0, -1)

        class Greedy(cd.sampling.Uniform):
            def __call__(self, round_num):
                return [str(loss.argmax())]

        sampler = {
            "sampler": lambda _: [str(loss.argmax())],
            "availability": cd.sampling.Available(data, 1, lambda _, at: at == loss.argmax()),
            "subclass": Greedy(data, 1),
            "rounds": cd.sampling.Cyclic(data, 1),
        }[kind]
        rounds = itertools.takewhile(lambda _: loss.any(), itertools.count())
        trained = []
        for cohort in cd.cohorts(data, sampler, rounds if kind == "rounds" else 6, 4):
            trained += cohort.client_ids
            loss[int(cohort.client_ids[0])] = 0
        assert sorted(trained) == data.client_ids

    def test_a_transform_shares_global_randomness_in_a_fixed_order(self, data):
        calls = []

        def transform(batch, _):
            calls.append((threading.current_thread(), np.random.random()))

        np.random.seed(0)
        sampler = cd.sampling.Uniform(data.subset(["1"]), 1)
        for _ in cd.cohorts(data, sampler, 5, 4, transform=transform):
            transform(None, None)  # As dropout draws while training.
            assert len(calls) % 2 == 0
        expected = np.random.RandomState(0).random(10)
        assert calls == [(threading.current_thread(), draw) for draw in expected]

    def test_a_loop_goes_on_in_a_forked_process_and_may_be_open_at_exit(self):
        program = """if True:
            import os, signal, tff_clientdata as cd
            from tests.rounds.made import numbered, rows
            data = numbered([5] * 9)
            def start():
                sampler = cd.sampling.Uniform(data, 3)
                return cd.cohorts(data, sampler, 9, 2, transform=lambda batch, _: batch, prefetch=1)
            expected, loop = [*map(rows, start())], start()
            first = rows(next(loop))
            if not (pid := os.fork()):
                signal.alarm(60)
                os._exit([first, *map(rows, loop)] != expected)
            assert os.waitpid(pid, 0)[1] == 0 and rows(next(loop)) == expected[1]
            os.kept = loop"""
        assert b"Exception" not in run_python(program).stderr

    @pytest.mark.parametrize("depth", [0, 2])
    @pytest.mark.parametrize("error", [cd.UnknownClientError, ZeroDivisionError, RuntimeError])
    def test_an_error_comes_in_its_own_round(self, data, depth, error):
        cohorts = iter([["1"], ["1"], ["1"]] + [["nobody"]] * (error is cd.UnknownClientError))
        calls = itertools.count(-3 if error is ZeroDivisionError else 1)
        sampler = (lambda _: ["1"]) if error is ZeroDivisionError else (lambda _: next(cohorts))
        loop = cd.cohorts(data, sampler, 9, 4, prefetch=depth, transform=lambda *_: 1 / next(calls))
        assert [next(loop).round_num for _ in range(3)] == [0, 1, 2]
        with pytest.raises(error):
            next(loop)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be an integer of at least 1, not 0"),
        ({"epochs": 1.5}, "epochs"),
        ({"epochs": None}, "max_steps"),
        ({"max_examples": -1}, "max_examples"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"rounds": -1}, "rounds"),
        ({"sampler": ["1"]}, "sampler must be a function"),
        ({"transform": 1}, "transform must be a function"),
        ({"worker": 2, "num_workers": 2}, "worker must be at most 1"),
        ({"prefetch": -1}, "prefetch"),
    ],
)
def test_bad_arguments_fail_at_the_call(data, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.cohorts(data, **{"sampler": lambda _: [], "rounds": 1, "batch_size": 1, **options})


def test_a_sampler_may_not_leave_its_split(data):
    with pytest.raises(cd.UnknownClientError, match="'5'"):
        cohort_of(data.subset(["1"]), ["1", "5"])
    with pytest.raises(cd.InputError, match="list of client ids"):
        cohort_of(data, "12")


def test_a_store_needs_no_tensorflow(data, pytestconfig):
    program = """if True:
        import sys, tff_clientdata as cd
        data = cd.load(sys.argv[1]).split_clients(1)[0].split_examples(0.3)[0]
        for cohort in cd.cohorts(data, cd.sampling.Weighted(data, 2), 2, 4):
            list(cohort), cohort.stacked(), list(cohort.padded())
        list(cd.pooled_batches(data, 4))
        print("tensorflow" in sys.modules)"""
    command = [sys.executable, "-c", program, data.path]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath).strip() == b"False"
