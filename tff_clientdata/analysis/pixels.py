"""Features that can be drawn as pictures."""

from collections.abc import Sequence

import numpy as np

from tff_clientdata import store

_MIN_SIDE = 8


def can_draw(feature: store.Feature) -> bool:
    """Tells whether a feature holds real numbers in a plain array."""
    is_real = not feature.dtype.startswith(("string", "complex"))
    return is_real and feature.kind in ("dense", "image")


def is_image_shape(shape: tuple[int | None, ...]) -> bool:
    """Tells whether a shape is (height, width), with or without 1, 3 or 4 channels after it."""
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,), (4,))


def is_image(feature: store.Feature) -> bool:
    """Tells whether a feature looks like an image, rather than a small or a batched matrix."""
    shape = feature.shape or ()
    if not can_draw(feature) or not is_image_shape(shape):
        return False
    return feature.kind == "image" or min(side or 0 for side in shape[:2]) >= _MIN_SIDE


def to_bytes(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns images as uint8. All but 8-bit colour are stretched together to the full range."""
    images = [image[..., 0] if image.shape[2:] == (1,) else image for image in images]
    if all(image.dtype == np.uint8 and image.ndim == 3 for image in images):
        return list(images)
    images = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    low, high = min(float(i.min()) for i in images), max(float(i.max()) for i in images)
    if 0 <= low <= high <= 1:
        low, high = 0, 1
    return [((i - low) * (255 / (high - low or 1))).round().astype(np.uint8) for i in images]
