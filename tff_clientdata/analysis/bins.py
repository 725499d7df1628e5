"""Client sizes as a histogram, for the plot and for the notebook view."""

import numpy as np


def is_long_tailed(sizes: np.ndarray) -> bool:
    """Tells whether a linear axis would squeeze most clients into its first few bins."""
    return bool(sizes.max() > max(100, 20 * np.median(sizes)))


def edges(sizes: np.ndarray, count: int, log: bool) -> np.ndarray:
    """Returns edges between whole numbers: of at most `count` equal bins, or of doubling ones."""
    low, high = int(sizes.min()), int(sizes.max()) + 1
    if log:
        return (2 ** np.arange(low.bit_length(), (high - 1).bit_length() + 2)) // 2 - 0.5
    step = -((low - high) // count)  # Equally many whole numbers in each bin, or it shows stripes.
    return np.arange(low, high + step, step) - 0.5
