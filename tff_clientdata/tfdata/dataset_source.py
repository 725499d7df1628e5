"""The one adapter that makes a `Source` of whatever TensorFlow functions define.

Eager reads call the user's function for each client, and are what the data *is*. A graph holds one
trace of the function instead, which is used only if it gives the same examples.
"""

import collections
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
import xxhash

from tff_clientdata import store
from tff_clientdata.base import nested, progress, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import origins
from tff_clientdata.sources.clientwise import ClientwiseSource
from tff_clientdata.sources.source import Chunk, Source
from tff_clientdata.store import Block, Columns, Gatherer, Wanted
from tff_clientdata.tfdata import checks, convert, definitions, repeatable, serving
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.gate import check_process
from tff_clientdata.tfdata.purity import fingerprint
from tff_clientdata.tfdata.python_state import PythonState, varies
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.serving import Trial, UntraceableFunctionError
from tff_clientdata.tfdata.specs import element_of, layout_of

_MAX_COMPARED = 1000  # Comparing more clients would delay the pooled dataset: it calls Python.
_ENDLESS_EXAMPLES = 1000  # How many of an endless client are compared.
_TRIAL_SEED = 1  # So that a trial does not depend on the seed of the program.


class DatasetSource(ClientwiseSource, DatasetReader):
    """Clients whose examples are known only by reading the datasets that a user's function makes.

    A subclass supplies `ids`, `spec` and `fn`, and overrides `eager` and `trace` unless `fn` is a
    function of the id.

    Attributes:
        fn: The user's function.
        argument: What a trace gives it as a tensor, for messages; `None` if that is a dataset.
    """

    is_static = False
    fn: Any
    argument: str | None = "id"
    _draws: bool | None = None  # Whether a dataset has stateful random ops, once that is known.

    def eager(self, position: int) -> tf.data.Dataset:
        return self.fn(self.ids.at(position))

    def trace(self, position: tf.Tensor) -> tf.data.Dataset:
        """Does `traced`, without asking whether the trace is right."""
        return self.trace_alone(self.graph_ids.id_at(position))

    def trace_alone(self, argument: tf.Tensor) -> Any:
        """Traces the user's function and nothing else, given a client's id or path."""
        return serving.call_traced(self.fn, argument, f"the {self.argument}")

    def first_dataset(self) -> Any:
        """Returns the dataset of the first client that is not known to be empty."""
        check_process()
        return checks.first_dataset(map(self.eager, range(len(self))))

    def learn_spec(self, declared: Any) -> None:
        """Sets `spec` to the declared one or, without one, to that of the first client."""
        if declared is None:
            declared = (dataset := self.first_dataset()).element_spec
            if tf.executing_eagerly():
                self.grouping = _grouping(dataset)

        self.spec = layout_of(declared).spec

    @functools.cached_property
    def grouping(self) -> dict[str, bool]:
        """What the origin records if the elements are batches of examples, or packed rows."""
        if not (definitions.may_be_batched(self.spec) or definitions.may_be_packed(self.spec)):
            return {}
        with tf.init_scope():
            return _grouping(self.first_dataset())

    @functools.cached_property
    def features(self) -> Any:
        return element_of(self.spec)

    @property
    def origin(self) -> origins.Origin:
        return {"steps": [{"step": "source", **self.grouping}]} if self.grouping else {}

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return np.array([checks.size_of(self.dataset(p)) for p in positions.tolist()], np.int64)

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        # Counting would make every worker read every client, and they might disagree.
        return np.ones(len(positions), np.int64)

    def check_order(self, harm: str, remedy: str) -> None:
        if repeatable.differs(self, order_only=True):
            raise repeatable.refusal(self, "other examples, or another order,", harm, remedy)

    def _batches(self, dataset: tf.data.Dataset) -> Iterator[pa.RecordBatch]:
        element = self.gatherer.as_bytes
        return (store.to_batch(element, chunk) for chunk in convert.to_chunks(dataset, element))

    def read(self, position: int) -> Block:
        first, *others = self._batches(self.dataset(position))
        batch = pa.concat_batches([first, *others]) if others else first
        return Block.of_batch(self.gatherer.features, batch)

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        for position in positions.tolist():
            for number, batch in enumerate(self._batches(self.dataset(position))):
                columns = Columns.of_batch(self.gatherer.features, batch, wanted)
                yield Chunk(columns, np.array([len(batch)]), number > 0)

    def dataset(self, position: int) -> ClientDataset:
        """After `tf.random.set_seed`, gives each read noise of its own, as it has without a seed.

        TensorFlow starts the random ops of every new `map` from the same seeds.
        """
        dataset = super().dataset(position)
        if not tf.executing_eagerly() or definitions.global_seed() is None:
            return dataset
        if self._draws is None:
            self._draws = bool(Definition.of(dataset).draws())
        if not self._draws:
            return dataset
        seed = seeds.derive(*tf.compat.v1.random.get_seed(None))  # The next of the program's.
        return Definition.of(dataset).reseeded(seed).dataset(dataset)

    def trial(self) -> Trial:
        """Traces the user's function, to look at the result."""

        def call(argument: tf.Tensor) -> None:
            with serving.graph_seed(_TRIAL_SEED), warnings.catch_warnings():
                warnings.filterwarnings("ignore", f"Seed {_TRIAL_SEED} from outer graph")
                self.trace_alone(argument)

        return Trial(call, self.graph_ids.dtype if self.argument == "id" else tf.string)

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        """Traces the function if that gives what eager reads do, and otherwise calls Python."""
        before, trial = fingerprint(self.fn, is_strict=True), self.trial()
        is_pure = before is not None and before == fingerprint(self.fn, is_strict=True)
        if not is_pure and varies(self.fn, lambda: self.trial().digest, trial.digest):
            problem = "gives another result on each call, as Python's randomness and counters do"
            return self.through_python(position, problem, is_repeatable=False)
        serving.pooling().trials.append(trial)
        is_noisy = definitions.global_seed() is not None and trial.definition.draws()
        if is_noisy and serving.pooling().may_call_python:
            return self.through_python(position, "", is_repeatable=False)
        if self.argument and (trial.takes_text or PythonState(self.fn).may_inspect_argument):
            problem = f"uses the text or the Python type of the {self.argument}"
            if difference := self.difference():
                return self.through_python(position, f"{problem}, and {difference}")
        if not is_noisy:
            return self.trace(position)
        with serving.graph_seed(None):  # With a seed, every client would get the same noise.
            return self.trace(position)

    def through_python(
        self, position: tf.Tensor, problem: str, is_repeatable: bool = True
    ) -> tf.data.Dataset:
        """Returns a dataset that an eager read makes when the graph runs, or refuses the graph."""
        if not serving.pooling().may_call_python:
            raise UntraceableFunctionError(
                f"{getattr(self.fn, '__qualname__', self.fn)} {problem}. tf.function and TFF run "
                "one trace for all clients, so use only TensorFlow's ops and randomness there. Or "
                "call save(path), which reads eagerly, and use the store."
            )
        serving.pooling().is_local |= repeatable.differs(self, order_only=True)
        # A serialized dataset may call Python functions that only the original keeps alive.
        alive: collections.deque[Any] = collections.deque(maxlen=16)

        def read(position: np.ndarray) -> bytes:
            alive.append(dataset := self.dataset(int(position)))
            return definitions.serialized(dataset)

        graph = tf.numpy_function(read, [position], tf.string, stateful=not is_repeatable)
        return tf.data.experimental.from_variant(
            tf.raw_ops.DatasetFromGraph(graph_def=graph), self.spec
        )

    def difference(self) -> str | None:
        """Says how graphs would differ from eager reads, after comparing every client once."""
        if serving.pooling().may_call_python and len(self) > _MAX_COMPARED:
            return "was not compared"
        return self._difference

    @functools.cached_property
    def _difference(self) -> str | None:
        clients = progress.bar(range(len(self)), label="Comparing", unit=" clients")
        with tf.init_scope(), clients:
            reads = self.dataset, self.as_in_graphs()
            for position in clients:
                if not self._agree(reads, position):
                    return f"a graph would give client {self.ids.at(position)!r} other examples"
        return None

    def as_in_graphs(self) -> Callable[[int], ClientDataset]:
        """Returns an eager function from a position to the dataset that a graph would make."""
        function = Trial(self.trace, tf.int64).function
        return lambda p: checks.checked(function(tf.constant(p, tf.int64)), self.layout, p)

    def _agree(self, reads: tuple[Callable[[int], ClientDataset], ...], position: int) -> bool:
        """Tells whether two ways to read a client both fail, or are the same but for randomness."""
        datasets = [_or_none(read, position) for read in reads]
        if None in datasets:
            return all(_or_none(self.digest, d) is None for d in datasets if d is not None)
        own, other = graphs = [Definition.of(dataset) for dataset in datasets]
        if own and own.digest() == other.digest():
            return True
        fixed = (g.without_randomness().dataset(d) for g, d in zip(graphs, datasets, strict=True))
        is_shuffled_alike = len(own.shuffles()) == len(other.shuffles())
        return is_shuffled_alike and len({_or_none(self.digest, d) for d in fixed}) == 1

    def digest(self, dataset: tf.data.Dataset) -> int:
        """Returns a hash of the examples of one of this source's datasets, in order."""
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            dataset = dataset.take(_ENDLESS_EXAMPLES)
        state = xxhash.xxh3_128()
        for batch in self._batches(dataset):
            state.update(batch.serialize())
        return state.intdigest()


def _or_none(fn: Callable[[Any], Any], argument: Any) -> Any:
    """Returns `None` for a read that fails, since whoever reads the client gets that error."""
    try:
        return fn(argument)
    except InputError:
        raise
    except Exception:
        return None


def _grouping(dataset: tf.data.Dataset) -> dict[str, bool]:
    if definitions.is_batched(dataset):
        return {"batched": True}
    return {"packed": True} if definitions.is_packed(dataset) else {}


class DerivedDatasets(DatasetSource):
    """Clients that a user's function makes from a parent's.

    Attributes:
        parent: What the function is given.
        step: The name of the step, for the origin.
    """

    parent: Source
    step: str

    @functools.cached_property
    def features(self) -> Any:
        """TensorFlow does not tell text from bytes, so strings are text if what went in was."""
        element = element_of(self.spec)
        try:
            given = nested.items(self.parent.features)
        except ValueError:  # The parent's examples have no NumPy form.
            return element
        is_text = {path: own.text for path, own in given if own.dtype == "string"}
        all_are = bool(is_text) and all(is_text.values())
        found = (
            f.as_text if is_text.get(path, all_are) else f for path, f in nested.items(element)
        )
        return nested.pack(element, found)

    @property
    def identity(self) -> int:
        return seeds.derive(self.parent.identity, self.ids.identity)

    @property
    def origin(self) -> origins.Origin:
        step: dict[str, Any] = {"step": self.step, "function": origins.name_of(self.fn)}
        step |= self.grouping
        return {"steps": [*origins.steps(self.parent.origin), step]}

    @property
    def attributes(self) -> store.Attributes:
        return self.parent.attributes
