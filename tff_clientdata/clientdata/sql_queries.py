"""The queries for a client of a SQLite file as string tensors, for TensorFlow's `SqlDataset`."""

from __future__ import annotations

from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.ids import tfdata
from tff_clientdata.formats.tff_queries import Queries
from tff_clientdata.formats.tff_sqlite import quote


class GraphQueries:
    """Does `Queries.records` in a graph."""

    def __init__(self, queries: Queries) -> None:
        self._parts = queries.parts
        self._runs = list(map(tfdata.GraphArray, queries.runs or ()))

    def records(self, position: tf.Tensor, client_id: tf.Tensor) -> tf.Tensor:
        """Returns the query for the client that has this position and this id."""
        text = tf.strings.regex_replace(client_id, "'", "''")
        text = tf.strings.regex_replace(text, r"\x00", quote("\0")[1:-1])
        runs = ""
        if self._runs:
            offsets, *ends = self._runs
            start, stop = tf.unstack(offsets.window(position, 2), 2)
            firsts, lasts = (tf.strings.as_string(end.window(start, stop - start)) for end in ends)
            runs = tf.strings.reduce_join(tf.strings.join([",(", firsts, ",", lasts, ")"]), 0)
        head, middle, tail = self._parts
        return tf.strings.join([head, "'", text, "'", middle, runs, tail])
