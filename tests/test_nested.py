import numpy as np
import pytest

from tff_clientdata import check_nested_equal


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (0, 0.0),
        ([None], [None]),
        ({"a": 1, "b": (2,)}, {"b": (2,), "a": 1}),
        (np.ones(2), np.ones(2)),
    ],
)
def test_equal(x, y):
    assert check_nested_equal(x, y) is None


@pytest.mark.parametrize(("x", "y"), [([1], (1,)), ({"a": {}}, {"a": []})])
def test_container_types_differ(x, y):
    with pytest.raises(TypeError, match="types differ"):
        check_nested_equal(x, y)


@pytest.mark.parametrize(
    ("x", "y"),
    [([1], [1, 2]), ({"a": 1}, {"b": 1}), ([1], [[1]]), ([1], [2]), (np.arange(2), np.ones(2))],
)
def test_structures_or_leaves_differ(x, y):
    with pytest.raises(ValueError, match="differ"):
        check_nested_equal(x, y)


def test_leaves_compare_by_the_given_function():
    check_nested_equal([1.0], [1.05], eq_fn=lambda a, b: abs(a - b) < 0.1)
    with pytest.raises(ValueError, match="at 0"):
        check_nested_equal([1.0], [1.0], eq_fn=lambda a, b: False)
