"""Tells a dataset of batches from one of examples whose length varies, which has the same spec."""

import tensorflow as tf

_FLATTENING = ("FlatMap", "Interleave", "GroupByWindow")


def is_batched(dataset: tf.data.Dataset) -> bool:
    """Tells whether a dataset's elements are batches that it made, of a size that may vary.

    Rows that `batch(n, drop_remainder=True)` packed, and windows, are examples. It serializes the
    pipeline, but only if no feature has a known first dimension.
    """
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if any(shape.rank == 0 or shape[0] is not None for shape in shapes):
        return False
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset), external_state_policy=1
        )
    except tf.errors.OpError:  # Such as one with over 2 GB of tensors. Its last step is known.
        return "Batch" in type(dataset).__name__
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    has_windows = any(node.op == "WindowDataset" for node in graph.node)

    pending = [node for node in graph.node if node.op == "_Retval"]
    while pending:
        node = pending.pop()
        if "Batch" in node.op:
            return node.attr["output_shapes"].list.shape[0].dim[0].size < 0
        if any(name in node.op for name in _FLATTENING):  # Its function makes the elements.
            called = [functions[a.func.name] for a in node.attr.values() if a.func.name]
            ops = {step.op for function in called for step in function.node_def}
            if (
                not has_windows
                and "UnbatchDataset" not in ops
                and any("BatchDataset" in op for op in ops)
            ):
                return True
        elif node.op != "UnbatchDataset":
            inputs = (nodes[name.lstrip("^").partition(":")[0]] for name in node.input)
            pending += [source for source in inputs if "Dataset" in source.op]
    return False
