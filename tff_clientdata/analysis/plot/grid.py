"""The grid of one client's images."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.analysis import features, pixels, text
from tff_clientdata.analysis.plot import canvas, panels
from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData


def images(
    data: ClientData,
    client_id: Any,
    feature: str | int | None = None,
    *,
    label: str | int | None = None,
    count: int = 32,
    columns: int = 8,
    shape: tuple[int, ...] | None = None,
    label_names: panels.Names = None,
    cmap: Any = "gray",
) -> Any:
    """Draws a client's first images in a grid, and returns the `Figure`. Only those are read.

    Args:
        data: Any `ClientData`, not batched.
        client_id: The client.
        feature: The images, of shape (height, width) or (height, width, channels), or flattened
            squares. By default, the first feature that looks like one.
        label: A feature to write above each image.
        count: The most images to show.
        columns: The most images in a row.
        shape: The shape of an image that is stored flat, if it is not a grey square.
        label_names: What to call the labels: a list indexed by label, or a dict.
        cmap: The colour map of grey images, which share one scale.
    """
    source_of(data)
    arguments.integer("count", count)
    arguments.integer("columns", columns)
    name = _image_feature(data) if feature is None else features.find(data, feature, "feature")
    if not pixels.can_draw(found := features.by_name(data)[name]):
        raise InputError(f"feature must be an array of pixels, but {name!r} is {found}.")
    names = [name] if label is None else [name, features.find(data, label, "label")]
    position = source_of(data).ids.position(client_id)
    examples = features.first_examples(data, position, count, list(dict.fromkeys(names)))
    if not len(examples[name]):
        raise InputError(f"Client {client_id!r} has no examples to draw. Choose another.")
    pictures = pixels.to_bytes([_shaped(image, shape, name) for image in examples[name]])
    columns = min(columns, len(pictures))
    rows = -(-len(pictures) // columns)
    size = (max(0.9 * columns, 2.4), (0.9 if label is None else 1.1) * rows + 0.4)
    figure, axes = canvas.subplots(size, rows, columns, squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, picture in zip(axes.flat, pictures, strict=False):
        ax.imshow(picture, cmap, vmin=0, vmax=255)
    if label is not None:
        known = panels.namer(data, label, label_names)
        for ax, value in zip(axes.flat, examples[names[1]], strict=False):
            shown = text.cell(value) if np.ndim(value) else known.get(text.plain(value), value)
            ax.set_title(text.printable(shown, 12), size="small", pad=3, **canvas.LITERAL)
    figure.suptitle(
        f"Client {text.printable(source_of(data).ids.at(position), 40)}", **canvas.LITERAL
    )
    return figure


def _image_feature(data: ClientData) -> str:
    named = features.by_name(data)
    images = [name for name, f in named.items() if pixels.is_image(f)]
    arrays = [name for name, f in named.items() if pixels.can_draw(f) and f.shape != ()]
    if not images and len(arrays) != 1:
        raise InputError(f"No feature of {list(named)[:20]} is clearly an image. Pass feature=.")
    return (images or arrays)[0]


def _shaped(image: np.ndarray, shape: tuple[int, ...] | None, name: str) -> np.ndarray:
    if shape is None:
        shape = (math.isqrt(image.size),) * 2 if image.ndim == 1 else image.shape
    shape = tuple(np.ravel(shape).tolist())
    if not pixels.is_image_shape(shape) or math.prod(shape) != image.size or not image.size:
        raise InputError(
            f"The feature {name!r} has shape {image.shape}, and cannot be drawn as {shape}. An "
            "image is (height, width) or (height, width, channels). Pass shape= for a flat one, "
            "transpose one whose channels come first, and do not batch."
        )
    return image.reshape(shape)
