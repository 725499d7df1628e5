"""Options of `import` as the values that the library takes."""

import contextlib
import dataclasses
import json
import re
from typing import Any

import tff_clientdata as cd
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf

_SPEC = re.compile(r"(\w+)(?:\[([\d?, ]*)\])?")
_TEXT_PARAMETERS = ("by", "coarse")  # A column may be called 2024.


def pairs(option: str, items: list[str]) -> dict[str, str]:
    """Returns `NAME=VALUE` items as a dict."""
    for item in items:
        if "=" not in item:
            raise InputError(f"{option} takes NAME=VALUE, not {item!r}.")
    return dict(item.rpartition("=")[::2] for item in items)


def storage_options(written: str) -> dict[str, Any]:
    """Returns a JSON object. The error does not quote it, as it may hold a secret."""
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(written), dict):
            return found
    raise InputError("""--storage-options takes a JSON object, such as '{"anon": true}'.""")


def element_spec(items: list[str]) -> dict[str, Any]:
    """Returns items such as `x=float32[28,28]` as tensor specs."""
    specs = {}
    for name, written in pairs("--feature", items).items():
        match = _SPEC.fullmatch(written)
        dtype = getattr(tf.dtypes, match[1], None) if match else None
        if not match or not isinstance(dtype, tf.DType):
            raise InputError(
                f"--feature takes a type such as int64 or float32[?], not {written!r}."
            )
        shape = [
            None if size == "?" else int(size) for size in re.findall(r"\d+|\?", match[2] or "")
        ]
        specs[name] = tf.TensorSpec(shape, dtype)
    return specs


def partitioner(name: str, parameters: dict[str, str]) -> Any:
    """Returns the partitioner of this name, with parameters as they were typed."""
    kind = cd.partition.BY_NAME.get(name.lower().replace("_", "-"))
    if kind is None:
        raise InputError(
            f"--partitioner must be one of {', '.join(cd.partition.BY_NAME)}, not {name!r}."
        )
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values = {key.replace("-", "_"): value for key, value in parameters.items()}
    if unknown := values.keys() - fields.keys():
        raise InputError(f"{name} has no parameter {min(unknown)!r}; it has {', '.join(fields)}.")
    needed = [k for k, f in fields.items() if f.default is dataclasses.MISSING and k not in values]
    if needed:
        written = (
            f"--{key.replace('_', '-')}"
            if key in ("num_clients", "by", "alpha")
            else f"--set {key}=VALUE"
            for key in needed
        )
        raise InputError(f"{name} needs {' and '.join(written)}.")
    return kind(**{k: v if k in _TEXT_PARAMETERS else _value(v) for k, v in values.items()})


def like(store: str, parameters: dict[str, str]) -> Any:
    """Returns the partitioner that follows a store, with parameters as they were typed."""
    values = {key.replace("-", "_"): _value(value) for key, value in parameters.items()}
    if values.pop("by", None) is None or values.keys() - {"seed", "drop_remainder"}:
        raise InputError("--like needs --by, and takes only --seed and --set drop_remainder=true.")
    return cd.partition.Like(cd.load(store), parameters["by"], **values)


def _value(written: str) -> Any:
    """Returns a number, a bool or a list of them, or else the text itself."""
    with contextlib.suppress(ValueError):
        return int(written)
    with contextlib.suppress(ValueError):
        return float(written)
    with contextlib.suppress(ValueError):
        is_bare_list = "," in written and not written.startswith("[")
        return json.loads(f"[{written}]" if is_bare_list else written.lower())
    return written
