"""Noisy features and rotated images."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.skew import levels
from tff_clientdata.sources import stored
from tff_clientdata.sources.source import Source, source_of, span_of

_VALUES_AT_ONCE = 1 << 18  # So many are worked on as float64.
_IMAGES_AT_ONCE = 32
_MAX_CHANNELS = 4
_LARGEST = float(np.finfo(np.float32).max)

Change = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
"""From some of a client's examples, its level and its generator to their new values."""


def feature_noise(
    data: ClientData,
    feature: str | int,
    sigma: float | Sequence[float] | Mapping[Any, float],
    seed: seeds.Seed = 0,
) -> ClientData:
    """Adds Gaussian noise to a feature, with another strength for each client.

    This is the noise-based feature imbalance of Li et al., "Federated Learning on Non-IID Data
    Silos" (NIID-Bench, 2022). The noise is drawn once, so every epoch sees the same. The feature
    keeps its dtype: integers, such as uint8 pixels, are rounded and clipped to its range. Each
    client's standard deviation is the attribute `<feature>_noise`.

    Args:
        data: The clients.
        feature: A feature of numbers or images.
        sigma: Standard deviations, in the feature's own units. With one number, the i-th of N
            clients gets `sigma * i / N`. Or give one for each, in order or as `{id: sigma}`.
        seed: With a client's id and any earlier noise, this is all that its noise depends on.
    """
    source, seed = source_of(data), seeds.check_seed(seed)
    if np.isscalar(sigma):
        shares = np.arange(1, len(source) + 1) / len(source)
        sigmas = arguments.number("sigma", sigma, 0, _LARGEST) * shares
    else:
        sigmas = levels.per_client(source, "sigma", sigma, 0, _LARGEST)
    step = {"step": "feature_noise", "feature": feature, "sigma": levels.recorded(sigma, sigmas)}
    return _apply(source, _noisy, f"{feature}_noise", sigmas, np.hypot, step | {"seed": seed})


def rotation(
    data: ClientData,
    feature: str | int,
    angles: Sequence[float] | Mapping[Any, float],
    *,
    fill: float | None = None,
) -> ClientData:
    """Turns each client's images about their centre, anticlockwise, by the client's own angle.

    With `[0, 90, 180, 270]`, this is the rotated MNIST of Ghosh et al., "An Efficient Framework for
    Clustered Federated Learning" (2020). Images keep their size and dtype. Quarter turns of squares
    are exact, and other turns are bilinear. Each client's angle is the attribute `<feature>_angle`.

    Args:
        data: The clients.
        feature: Images of shape (height, width), or with up to four channels, last or first.
        angles: Degrees, which the clients take in turn; or `{id: angle}`.
        fill: The value for corners that come from outside the image. By default the nearest edge
            goes on, which suits a light background as well as a dark one.
    """
    source = source_of(data)
    own = levels.only(source, feature, "feature")[1]
    shape = own.shape or ()
    is_few = [size is not None and size <= _MAX_CHANNELS for size in shape]
    if len(shape) != 2 and not (len(shape) == 3 and (is_few[0] or is_few[2])):
        raise InputError(
            f"rotation needs images of shape (height, width) or with up to four channels, but "
            f"{feature!r} is {own}. Reshape them first, with with_features."
        )
    if not hasattr(angles, "items"):
        if np.ndim(angles) != 1 or not 0 < len(angles) <= len(source):
            wanted = f"a list of at most {len(source):,} numbers, or a dict by id"
            raise arguments.refusal("angles", wanted, angles)
        turns = levels.per_client(source, "angles", np.resize(angles, len(source)), -1e6, 1e6)
        given = turns[: len(angles)]
    else:
        given = turns = levels.per_client(source, "angles", angles, -1e6, 1e6)
    fill = None if fill is None else arguments.number("fill", fill, -_LARGEST, _LARGEST)
    turn = functools.partial(_turned, fill=fill, is_planar=len(shape) == 3 and not is_few[2])
    step = {"step": "rotation", "feature": feature, "angles": levels.recorded(angles, given)}
    return _apply(source, turn, f"{feature}_angle", turns, np.add, step | {"fill": fill})


def _apply(
    source: Source,
    change: Change,
    attribute: str,
    values: np.ndarray,
    combine: np.ufunc,
    step: dict[str, Any],
) -> ClientData:
    """Passes one feature through `change`, in bounded memory. It keeps its dtype and shape.

    `combine` gives the attribute from a client's earlier level and its new one.
    """
    name, source = step["feature"], stored.static(source)
    narrow, feature = levels.only(source, name, "feature")
    if feature.numpy_dtype.kind not in "iuf" or feature.kind == "sparse" or feature.ragged_rank:
        raise InputError(f"{step['step']} needs dense real numbers, but {name!r} is {feature}.")
    is_encoded = feature.kind == "image"
    element = {name: dataclasses.replace(feature, kind="dense") if is_encoded else feature}
    row_values = math.prod(feature.shape or ()) if feature.is_fixed else source.row_bytes  # type: ignore[arg-type]
    count = _IMAGES_AT_ONCE if is_encoded else max(1, _VALUES_AT_ONCE // max(row_values, 1))
    offsets = offsets_of(source.sizes(source.all_positions()))
    total, before = offsets.item(-1), levels.earlier(source, attribute, step["step"])
    with store.Writer(element, store.Target()) as writer:
        for start in range(0, max(total, 1), count):
            positions, sizes, rows, continued = span_of(offsets, start, min(start + count, total))
            found = narrow.take(positions, rows, narrow.gatherer.everything)
            examples, ids = narrow.gatherer.arrays(found)[name], source.ids.text(positions)
            for at, own in enumerate(np.split(examples, offsets_of(sizes)[1:-1])):
                if at or not continued:
                    keys = [attribute, ids[at].as_py()]
                    if earlier := before.item(positions.item(at)):
                        keys.append(str(earlier))  # New noise must not repeat the earlier draws.
                    rng = seeds.generator(step.get("seed", 0), *keys)
                level = values.item(positions.item(at))
                for alike in [own] if feature.is_fixed else (example[None] for example in own):
                    if level and alike.size:
                        alike[...] = _rounded(change(alike, level, rng), alike.dtype)
            writer.append(store.to_batch(element, {name: examples}), sizes, continued)
        new = stored.StoreSource(writer.commit(source.ids.text()), source.ids)
    return levels.changed(source, new, attribute, combine(before, values), step)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f" or values.dtype == dtype:
        return values
    limits = np.iinfo(dtype)  # As a float, the largest 64-bit integer would overflow.
    return np.rint(values).clip(limits.min, np.nextafter(limits.max + 1.0, 0))


def _noisy(examples: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return examples + sigma * rng.standard_normal(examples.shape)


def _turned(
    images: np.ndarray, angle: float, _: object, fill: float | None, is_planar: bool
) -> np.ndarray:
    """Turns images of one shape. Planar ones have their channels first."""
    if is_planar:
        planes = images.reshape(-1, *images.shape[2:])
        return _turned(planes, angle, None, fill, False).reshape(images.shape)
    height, width = images.shape[1:3]
    if angle % (90 if height == width else 180) == 0:
        return np.rot90(images, int(angle // 90), (1, 2)).copy()
    # Where each pixel of the result comes from. Rounding keeps a quarter turn on the grid.
    cos, sin = (round(fn(math.radians(angle)), 15) for fn in (math.cos, math.sin))
    down, right = np.ogrid[:height, :width]
    down, right = down - (height - 1) / 2, right - (width - 1) / 2
    rows = cos * down + sin * right + (height - 1) / 2
    columns = cos * right - sin * down + (width - 1) / 2
    turned = np.zeros(images.shape)
    per_pixel = (height, width, *[1] * (images.ndim - 3))
    for row, column in itertools.product(
        *((np.floor(x), np.floor(x) + 1) for x in (rows, columns))
    ):
        weights = (1 - abs(rows - row)) * (1 - abs(columns - column))
        inside = row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int)
        neighbours = images[:, inside[0], inside[1]]
        if fill is not None:
            is_inside = (inside[0] == row) & (inside[1] == column)
            neighbours = np.where(is_inside.reshape(per_pixel), neighbours, fill)
        turned += weights.reshape(per_pixel) * neighbours
    return turned
