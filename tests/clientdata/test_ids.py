import heapq

import pytest

import tff_clientdata as cd


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("change", [heapq.heapify, heapq.heappop, list.reverse, list.sort])
def test_changes_that_bypass_a_lists_methods_do_not_reach_the_data(change, is_kept):
    data = cd.TestClientData({"a": [1], "b": [1], "c": [1]}).subset(["c", "a", "b"])
    ids = data.client_ids
    change(ids)
    if not is_kept:
        del ids
    assert data.client_ids == ["c", "a", "b"]
