"""`pad={"tokens": 0}`: a feature padded to each batch's longest example, with a mask beside it."""

import dataclasses
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from tff_clientdata.base import arguments, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.rounds import padding
from tff_clientdata.store import Feature, Gatherer


@dataclasses.dataclass(frozen=True)
class Padder:
    """Pads one feature of a batch, in place, and adds its mask.

    Attributes:
        name: The feature's.
        fill: What to pad with.
        path: The keys that lead to the feature.
        feature: What it is, or `None` if a transform makes it.
    """

    name: str
    fill: Any
    path: nested.Path
    feature: Feature | None = None

    @property
    def axes(self) -> int:
        """How many axes of an example the mask has: all up to the last one that varies."""
        shape = (self.feature and self.feature.shape) or ()
        return max((axis + 1 for axis, size in enumerate(shape) if size is None), default=1)

    def __call__(self, batch: Any, _turn: object = None) -> Any:
        *parents, key = self.path
        holder = nested.at(batch, parents)
        if not isinstance(holder, MutableMapping) or key not in holder:
            raise InputError(
                f"pad names {self.name!r}, which is neither a sequence in the data nor a key of "
                "the dict that the transform returns."
            )
        if f"{key}_mask" in holder:
            raise InputError(f"pad would replace the feature '{self.name}_mask'. Rename that one.")
        holder[key], holder[f"{key}_mask"] = self._padded(holder[key])
        return batch

    def _padded(self, examples: Any) -> tuple[np.ndarray, np.ndarray]:
        feature = self.feature
        if feature is not None and feature.is_fixed:
            return examples, np.ones(examples.shape[:2], bool)
        if feature is not None and (feature.kind == "sparse" or self.axes > 1):
            return self._padded_on_all_axes(examples, feature)
        examples = [*map(padding.values_of, examples)]
        try:
            lengths = np.fromiter(map(len, examples), np.int64, len(examples))
            # An empty list has NumPy's default dtype, which must not decide the others'.
            values = np.concatenate([own for own in examples if len(own)] or examples)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"pad needs {self.name!r} to be sequences that differ only in length: {error}"
            ) from error
        if feature is None:
            dtype = "string" if values.dtype.kind in "OSU" else values.dtype.name
            feature = Feature(dtype, text=values.size > 0 and isinstance(values.flat[0], str))
        mask = np.arange(lengths.max()) < lengths[:, None]
        fill = padding.filler(f"pad[{self.name!r}]", self.fill, feature)
        padded = padding.filled(self.name, (*mask.shape, *values.shape[1:]), feature, fill)
        padded[mask] = values
        return padded, mask

    def _padded_on_all_axes(self, examples: Any, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
        rows = np.ones(len(examples), bool)
        padded = padding.stack_varying(self.name, examples, rows, feature, None, self.fill, False)
        mask = np.zeros(padded.shape[: 1 + self.axes], bool)
        for own, (shape, where, _) in zip(mask, map(padding.placement, examples), strict=True):
            real = [*map(slice, shape)] if feature.kind == "sparse" else where
            own[tuple(real[: self.axes])] = True
        return padded, mask


def padders(
    pad: Mapping[str, Any] | None, gatherer: Gatherer, has_transform: bool
) -> tuple[list[Padder], list[Padder]]:
    """Checks a `pad` argument, and returns what pads before the transform and what after it."""
    if pad is None:
        return [], []
    if not isinstance(pad, Mapping):
        raise arguments.refusal("pad", "features with their padding, such as {'tokens': 0}", pad)
    known = {nested.path_name(path): (path, own) for path, own in nested.items(gatherer.as_given)}
    if not has_transform:
        padding.check_names("pad", pad, list(known))
    before, after = [], []
    for name, fill in pad.items():
        path, feature = known.get(name, ((), None))
        if feature is not None and feature.shape != ():
            if not path or not isinstance(nested.at(gatherer.element, path[:-1]), dict):
                raise InputError(f"pad needs {name!r} to be in a dict, to put its mask beside it.")
            padding.filler(f"pad[{name!r}]", fill, feature)
            before.append(Padder(name, fill, path, feature))
        elif has_transform:
            after.append(Padder(name, fill, (name,)))
        else:
            raise InputError(f"pad names {name!r}, which is one {feature} and not a sequence.")
    return before, after
