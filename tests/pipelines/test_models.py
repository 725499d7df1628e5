"""Each step gives what a plain NumPy or pandas model of it gives."""

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import tff_clientdata as cd
from tests.pipelines.made import lists, table

# Sizes around a batch's, with empty clients anywhere.
SIZES = st.lists(st.sampled_from([0, 0, 1, 2, 7, 255, 256, 300]), min_size=1, max_size=6)
LIMITS = st.sampled_from([None, 1 << 18])
few = hypothesis.settings(max_examples=20, deadline=None, derandomize=True, database=None)


def assert_same(data, ids, frame):
    assert data.client_ids == ids
    for client_id in ids:
        own = frame[frame.id == client_id].drop(columns="id")
        assert lists(data, client_id) == own.to_dict("list")


@few
@hypothesis.given(SIZES, LIMITS)
@hypothesis.example([0, 0], None)
def test_with_features_is_assign(sizes, limit):
    data, frame = table(sizes)

    def added(batch, client_id, attributes):
        return {
            "n": batch["n"] * 2 + attributes["level"],
            "tag": client_id + "/" + batch["word"],
            "tokens": [own[::-1].tolist()[:2] for own in batch["tokens"]],
        }

    want = frame.assign(
        n=frame.n * 2 + np.repeat(data.attributes["level"], sizes),
        tag=[f"{a}/{b}" for a, b in zip(frame.id, frame.word, strict=True)],
        tokens=[own[::-1][:2] for own in frame.tokens],
    )
    assert_same(data.with_features(added, memory_limit=limit), data.client_ids, want)


@few
@hypothesis.given(SIZES, st.integers(1, 4), LIMITS)
@hypothesis.example([0, 0], 1, None)
def test_filter_examples_is_a_boolean_index(sizes, modulus, limit):
    data, frame = table(sizes)
    once = data.filter_examples(lambda batch: batch["n"] % modulus > 0, memory_limit=limit)
    twice = once.filter_examples(lambda batch: [word != "é1" for word in batch["word"]])
    assert_same(twice, data.client_ids, frame[(frame.n % modulus > 0) & (frame.word != "é1")])


@few
@hypothesis.given(SIZES, st.integers(0, 3), LIMITS)
@hypothesis.example([0, 0], 1, None)
def test_map_clients_is_a_loop_over_groups(sizes, skipped, limit):
    data, frame = table(sizes)

    def mapped(client):
        result = {name: values[skipped:].repeat(2) for name, values in client.items()}
        return result | {"n": result["n"].cumsum()}

    parts = [own.iloc[np.arange(skipped, len(own)).repeat(2)] for _, own in frame.groupby("id")]
    want = pd.concat([frame[:0], *(own.assign(n=own.n.cumsum()) for own in parts)])
    assert_same(data.map_clients(mapped, memory_limit=limit), data.client_ids, want)


@few
@hypothesis.given(SIZES, st.integers(1, 9), st.sampled_from([None, -1]), LIMITS)
@hypothesis.example([0, 0], 2, -1, None)
def test_pack_cuts_each_clients_joined_tokens(sizes, length, pad, limit):
    data, frame = table(sizes)
    packed = cd.prepare.pack(data, "tokens", length, pad=pad, memory_limit=limit)
    assert packed.client_ids == data.client_ids
    for client_id in data.client_ids:
        tokens = [token for own in frame[frame.id == client_id].tokens for token in own]
        tokens += [pad] * (-len(tokens) % length) if pad else []
        rows = [tokens[at : at + length] for at in range(0, len(tokens) - length + 1, length)]
        masks = {"tokens_mask": [[token != pad for token in row] for row in rows]} if pad else {}
        assert lists(packed, client_id) == {"tokens": rows} | masks


@pytest.mark.parametrize("pad", [None, 0])
def test_pack_carries_on_through_a_client_that_is_read_in_parts(pad):
    tokens = np.arange(1, 3007).reshape(-1, 3)
    data = cd.TestClientData({"a": {"t": tokens}, "b": {"t": tokens[:5]}})
    packed = cd.prepare.pack(data, ["t"], 11, pad=pad, memory_limit=1 << 16)
    for client_id, count in ("a", tokens.size), ("b", 15):
        want = np.pad(np.arange(1, count + 1), (0, -count % 11)).reshape(-1, 11)
        assert np.array_equal(packed.arrays(client_id)["t"], want if pad == 0 else want[:-1])


@few
@hypothesis.given(SIZES, st.integers(1, 8), st.integers(1, 4), LIMITS)
@hypothesis.example([0, 1], 2, 1, None)
def test_windows_slide_within_each_client(sizes, size, stride, limit):
    data, frame = table(sizes)
    windows = cd.prepare.windows(data, size, stride, memory_limit=limit)
    for client_id in data.client_ids:
        own = frame[frame.id == client_id].drop(columns="id").to_dict("list")
        starts = range(0, len(own["n"]) - size + 1, stride)
        want = {name: [values[at : at + size] for at in starts] for name, values in own.items()}
        assert lists(windows, client_id) == want


def nests(depth, leaves):
    return leaves if not depth else st.lists(nests(depth - 1, leaves), max_size=2)


@hypothesis.settings(few, max_examples=150)
@hypothesis.given(
    st.tuples(
        st.integers(1, 4),
        st.sampled_from(
            [st.integers(0, 3) | st.just(0.5), st.text("aé", max_size=1), st.booleans()]
        ),
    ).flatmap(lambda pair: st.lists(nests(*pair), min_size=1, max_size=4))
)
def test_any_nested_lists_come_back_as_they_were_returned(rows):
    data = table([1] * len(rows))[0]
    by_id = dict(zip(data.client_ids, rows, strict=True))
    mapped = data.map_clients(lambda _, client_id: {"v": by_id[client_id]})
    assert [lists(mapped, client_id)["v"] for client_id in data.client_ids] == rows
