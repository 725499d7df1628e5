"""Large arrays whose memory is used again once nothing refers to it.

The allocator gives a freed cohort back to the system, and faulting its pages in again each round
costs several times more than filling them.
"""

import collections
import math
import weakref

import numpy as np

SMALL_BYTES = 1 << 17
_IDLE_BYTES = 256 << 20
_ALIGNMENT = 64  # At which JAX and TensorFlow use an array without copying it.

# Blocks by capacity. Only atomic operations touch it: any thread, or the collector, may get here.
_idle: dict[int, list[np.ndarray]] = collections.defaultdict(list)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns `np.empty(shape, dtype)`."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALL_BYTES <= size <= _IDLE_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    capacity = 1 << (size - 1).bit_length()  # Pages that are never touched cost nothing.
    try:
        block = _idle[capacity].pop()
    except IndexError:
        block = np.empty(capacity + _ALIGNMENT, np.uint8)
    # Every view keeps `lease` alive: NumPy does not look for a base beyond a memoryview.
    lease = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % _ALIGNMENT)
    weakref.finalize(lease, _give_back, capacity, block).atexit = False
    return lease.view(dtype).reshape(shape)


def _give_back(capacity: int, block: np.ndarray) -> None:
    if capacity + sum(size * len(blocks) for size, blocks in _idle.copy().items()) > _IDLE_BYTES:
        _idle.clear()  # Blocks of sizes that are no longer asked for must not fill it for ever.
    _idle[capacity].append(block)
