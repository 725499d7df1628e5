"""Wrong labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.analysis import text
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import within
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.partition.base import as_json
from tff_clientdata.partition.labels import encode_classes, masked
from tff_clientdata.pipelines import inputs
from tff_clientdata.pipelines.rows import extended
from tff_clientdata.skew import levels
from tff_clientdata.sources import stored
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source, source_of


def label_noise(
    data: ClientData,
    label: str | int,
    rate: float | Sequence[float] | Mapping[Any, float],
    clients: Iterable[Any] | None = None,
    mapping: Mapping[Any, Any] | None = None,
    seed: seeds.Seed = 0,
) -> ClientData:
    """Gives a share of each chosen client's examples another label.

    Without `mapping`, the new label is any other class, all equally likely: the symmetric flipping
    of Han et al., "Co-teaching" (2018). With it, this is the class-dependent noise of Patrini et
    al., "Making Deep Neural Networks Robust to Label Noise" (2017). The share is exact, up to
    rounding to a whole example at random, and a chosen example never keeps its label. A higher rate
    under the same seed changes the same examples in the same way, and more.

    The result has the true label as the feature `<label>_clean`, and each client's rate as the
    attribute `<label>_noise`. The label is held in memory while it runs.

    Args:
        data: The clients.
        label: A feature with one class an example. The classes are those that it has names for,
            or else the values that occur in `data`.
        rate: From 0 to 1: one for all, or one for each client, in order or as `{id: rate}`.
        clients: The ids whose labels change; by default all.
        mapping: `{label: wrong label}`. Then `rate` is a share of the examples with those labels.
        seed: With a client's id and its labels, this is all that its noise depends on.
    """
    source, seed = stored.static(source_of(data)), seeds.check_seed(seed)
    narrow, feature = levels.only(source, label, "label")
    if not feature.is_fixed or feature.shape not in ((), (1,)):
        raise InputError(f"label must be one class an example, but {label!r} is {feature}.")
    rates, everyone = _rates(source, rate, clients), source.all_positions()
    old = _values(narrow)
    if not len(old):
        raise InputError("The data have no examples, and so no labels to change.")
    classes, codes = _classes(old, feature, str(label))
    sizes = source.sizes(everyone)
    keys = source.ids.keys(seeds.derive(seed, "label_noise") >> 64)
    draws = seeds.noise(keys.repeat(sizes), within(sizes) + 1)
    if mapping is not None:
        wrong, can_change = _mapped(classes, feature, mapping)
        wrong, can_change = wrong[codes], can_change[codes]
    elif len(classes) > 1:
        steps = 1 + (seeds.mix(draws) % np.uint64(len(classes) - 1)).astype(np.int64)
        wrong, can_change = classes[(codes + steps) % len(classes)], np.ones(len(old), bool)
    else:
        raise InputError(f"{label!r} has only one class. Say what it becomes, with mapping=.")
    rows = np.flatnonzero(can_change)
    owners = everyone.repeat(sizes)[rows]
    counts = np.bincount(owners, minlength=len(source))
    quotas = np.floor(rates * counts + (keys >> np.uint64(40)) / 2**24)
    rows = rows[np.lexsort((draws[rows], owners))][within(counts) < quotas[owners]]
    old.reshape(-1)[rows] = wrong[rows]
    with store.Writer(narrow.features, store.Target()) as writer:
        writer.append(store.to_batch(narrow.features, {label: old}), sizes)
        noisy = stored.StoreSource(writer.commit(source.ids.text()), source.ids)
    clean = f"{label}_clean"
    if clean not in inputs.paths_by_name(source.features):  # Earlier noise has kept the true one.
        source = extended(source, Selection(narrow, None, paths={clean: [label]}), None)
    before = levels.earlier(source, f"{label}_noise", "label_noise")
    total = before + rates
    if (is_again := (before > 0) & (rates > 0)).any():  # The second noise may undo the first.
        is_wrong = old.reshape(-1) != _values(levels.only(source, clean, "label")[0]).reshape(-1)
        shares = np.bincount(everyone.repeat(sizes), is_wrong, len(source)) / sizes.clip(1)
        total[is_again] = shares[is_again]
    step = {"step": "label_noise", "label": label, "rate": levels.recorded(rate, rates)}
    chosen = tuple(source.ids.text(rates.nonzero()[0]).to_pylist())
    step |= {"clients": None if clients is None else as_json(chosen)}
    step |= {"mapping": mapping and text.plain([*map(list, mapping.items())])}
    return levels.changed(source, noisy, f"{label}_noise", total, step | {"seed": seed})


def _values(narrow: Selection) -> np.ndarray:
    """Returns all examples of a source's only feature."""
    (name,) = narrow.features
    return np.concatenate([narrow.gatherer.arrays(own.columns)[name] for own in narrow.chunks()])


def _rates(source: Source, rate: Any, clients: Iterable[Any] | None) -> np.ndarray:
    if np.isscalar(rate):
        rates = np.full(len(source), arguments.number("rate", rate, 0, 1))
    else:
        rates = levels.per_client(source, "rate", rate, 0, 1)
    if clients is None:
        return rates
    if np.isscalar(clients):
        raise arguments.refusal("clients", "a list of ids", clients)
    return rates * np.isin(source.all_positions(), source.ids.positions(clients))


def _classes(
    labels: np.ndarray, feature: store.Feature, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes, sorted, and each example's position among them."""
    if (count := len(feature.class_names)) and 0 <= labels.min() <= labels.max() < count:
        return np.arange(count, dtype=labels.dtype), labels.reshape(-1).astype(np.int64)
    found = encode_classes({name: masked(labels, bool(count))}, name)
    return found.values, found.codes


def _mapped(
    classes: np.ndarray, feature: store.Feature, mapping: Mapping[Any, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what each class becomes, and whether that is another class."""
    if not isinstance(mapping, Mapping):
        raise arguments.refusal("mapping", "a dict from a label to the wrong one", mapping)

    def stored_form(value: Any) -> Any:
        if isinstance(value, str) and value in feature.class_names:
            return feature.class_names.index(value)
        value = value.encode() if isinstance(value, str) else value
        if isinstance(value, bytes) != (feature.dtype == "string"):
            raise InputError(f"mapping has {value!r}, but the label is {feature}.")
        if not isinstance(value, bytes) and np.array(value).astype(classes.dtype) != value:
            raise InputError(f"mapping has {value!r}, which a label of {feature} cannot hold.")
        return value

    pairs = {stored_form(key): stored_form(value) for key, value in mapping.items()}
    wrong = np.array([pairs.get(own, own) for own in classes.tolist()], classes.dtype)
    if (wrong == classes).all():
        raise InputError(f"mapping changes none of the labels, such as {text.plain(classes[:5])}.")
    return wrong, wrong != classes
