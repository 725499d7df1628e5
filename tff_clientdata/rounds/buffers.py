"""Large arrays whose memory is used again once nothing refers to it.

The allocator gives a freed cohort back to the system, and faulting its pages in again each round
costs several times more than filling them.
"""

import collections
import math
import weakref
from typing import Any

import numpy as np

_SMALL_BYTES = 1 << 17
_ALIGNMENT = 64  # At which JAX and TensorFlow use an array without copying it.
_IDLE_BLOCKS = 64


class Buffers:
    """A source of uninitialised arrays. Any thread may use it."""

    def __init__(self) -> None:
        self._idle: dict[int, collections.deque[np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, ()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Returns `np.empty(shape, dtype)`."""
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALL_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        capacity = 1 << (size - 1).bit_length()  # Pages that are never touched cost nothing.
        idle = self._idle.setdefault(capacity, collections.deque(maxlen=_IDLE_BLOCKS))
        try:
            block = idle.pop()
        except IndexError:
            block = np.empty(capacity + _ALIGNMENT, np.uint8)
        # Every view keeps `lease` alive: NumPy does not look for a base beyond a memoryview.
        lease = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % _ALIGNMENT)
        weakref.finalize(lease, _give_back, weakref.ref(idle), block).atexit = False
        return lease.view(dtype).reshape(shape)


def _give_back(idle: weakref.ref[collections.deque[np.ndarray]], block: np.ndarray) -> None:
    if (blocks := idle()) is not None:
        blocks.append(block)
