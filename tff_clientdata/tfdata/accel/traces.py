"""The traces of per-element functions, kept so that each is made once."""

import collections
import contextlib
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import structured_function
from tensorflow.python.eager import context

from tff_clientdata.tfdata.accel import lean
from tff_clientdata.tfdata.purity import fingerprint
from tff_clientdata.tfdata.specs import SpecLayout, layout_of

_MAX_TRACES = 64
_traces: collections.OrderedDict[Hashable, "Trace"] = collections.OrderedDict()


class Trace:
    """A traced per-element function.

    Attributes:
        function: The concrete function.
        layout: The spec of the function's output.
        is_cheap: See `lean.is_cheap`.
        runs_inline: See `lean.runs_inline`.
        is_reused: Whether it starts more than once, and so was made lean.
    """

    def __init__(self, fn: Any, transformation: str, layout: SpecLayout) -> None:
        wrapper = structured_function.StructuredFunctionWrapper(
            fn, transformation, input_structure=layout.spec
        )
        self.function = self._as_traced = wrapper.function
        self.layout = layout_of(wrapper.output_structure)
        self.is_cheap = lean.is_cheap(self.function)
        self.runs_inline = lean.runs_inline(self.function)
        self.is_reused = False

    def lean(self) -> "Trace":
        """Makes the function start fast, which pays only if it starts more than once."""
        if not self.is_reused:
            self.function, self.is_reused = lean.lean(self._as_traced), True
        return self


def trace(fn: Any, transformation: str, layout: SpecLayout, known_by: Any = None) -> Trace:
    """Returns what tracing `fn` on elements of `layout` gives, from an earlier call if it can.

    Args:
        fn: The per-element function.
        transformation: The step's name, for TensorFlow's error messages.
        layout: The spec of the elements.
        known_by: If `fn` is TensorFlow's own, the values that determine it.
    """
    if not tf.executing_eagerly():  # Its seeds and captures belong to the graph being built.
        made = Trace(fn, transformation, layout).lean()
        made.function.add_to_graph(tf.compat.v1.get_default_graph())
        return made
    reached = (known_by or fn, layout.classes)
    before = None if tf.config.functions_run_eagerly() else fingerprint(*reached)
    autograph = tf.__internal__.autograph.control_status_ctx().status
    key = before, layout, context.global_seed(), autograph
    with contextlib.suppress(KeyError):
        _traces.move_to_end(key)
        return _traces[key].lean()
    made = Trace(fn, transformation, layout)
    # A function that changed what it can reach, as a counter does, must run again next time.
    repeats = before is not None and before == fingerprint(*reached)
    if repeats and all(map(_is_shareable, lean.all_nodes(made.function))):
        _traces[key] = made
        if len(_traces) > _MAX_TRACES:
            _traces.popitem(last=False)
    return made


def _is_shareable(node: Any) -> bool:
    # Two uses of one function in a pipeline share its kernels, and so a seeded op's stream.
    is_seeded = any(name in node.attr and node.attr[name].i for name in ("seed", "seed2"))
    return node.op not in lean.CALLBACKS and not is_seeded
