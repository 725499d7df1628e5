import io
import os
import threading

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import cohort_of, run_python, stored
from tff_clientdata.base import threads
from tff_clientdata.store import Feature
from tff_clientdata.store.values import objects


def test_every_thread_of_a_team_works_and_calls_may_nest():
    together = threading.Barrier(4, timeout=60)

    def square_all(numbers):
        together.wait()
        return threads.map(lambda number: number**2, numbers)

    team = threads.Team(4)
    assert team.call(threads.map, square_all, [range(3)] * 4) == [[0, 1, 4]] * 4
    team.close()


def test_the_first_items_error_is_raised():
    with pytest.raises(KeyError, match="3"):
        threads.Team(4).call(threads.map, {0: 0, 1: 1, 2: 2}.__getitem__, range(100))


def test_the_default_is_the_cores_that_may_be_used_or_the_variable(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert threads.count() == 1
    monkeypatch.setenv("TFF_CLIENTDATA_THREADS", " 7")
    assert (threads.count(), threads.count(3)) == (7, 3)
    monkeypatch.setenv("TFF_CLIENTDATA_THREADS", "many")
    with pytest.raises(cd.InputError, match="TFF_CLIENTDATA_THREADS must be an integer"):
        threads.count()


def pictures():
    pillow, files = pytest.importorskip("PIL.Image"), []
    for pixels in np.random.default_rng(0).integers(256, size=(40, 128, 128, 3), dtype=np.uint8):
        pillow.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    element = {"x": Feature("uint8", (128, 128, 3), "image")}
    return stored(element, {"x": objects(files)}, {"a": 30, "b": 10})


@pytest.mark.parametrize("count", [1, 3])
def test_a_loop_starts_at_most_so_many_threads_and_ends_them(count):
    data, seen = pictures(), set()
    before = set(threading.enumerate())
    for _ in cd.cohorts(data, cd.sampling.Uniform(data, 2), 5, 8, threads=count):
        seen |= set(threading.enumerate()) - before
    assert 1 <= len(seen) <= count and not any(thread.is_alive() for thread in seen)
    with pytest.raises(cd.InputError, match="threads must be"):
        cohort_of(data, threads=0)


def test_decoding_and_resizing_go_on_after_a_fork_and_at_exit():
    pytest.importorskip("cv2")
    program = """if True:
        import atexit, os, signal, tff_clientdata as cd
        from tests.test_threads import pictures
        os.environ["TFF_CLIENTDATA_THREADS"] = "3"
        data, crop = pictures(), cd.augment.RandomResizedCrop("x", 400)
        def start():
            loop = cd.cohorts(data, cd.sampling.Uniform(data, 1), 3, 8, transform=crop)
            return (int(cohort.stacked()[0]["x"].sum()) for cohort in loop)
        expected, loop, pixels = [*start()], start(), data.arrays("a")["x"]
        first = next(loop)
        if not (pid := os.fork()):
            signal.alarm(60)
            os._exit([first, *loop] != expected or bool((data.arrays("a")["x"] != pixels).any()))
        assert os.waitpid(pid, 0)[1] == 0
        atexit.register(lambda: print((data.arrays("a")["x"] == pixels).all()))"""
    assert run_python(program).stdout.strip() == b"True"
