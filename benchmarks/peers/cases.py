"""What is compared with what, and the ratio that each comparison must reach."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Contender:
    """A module of `contenders`, the environment it runs in, and the form it keeps the data in.

    A rival's `must` and `aim` are its time over ours. One that does less than the job is a floor,
    and has no `must`. `once` skips the warm-up and the repeats.
    """

    label: str
    module: str
    environment: str
    backend: str = ""
    must: float | None = 1
    aim: float | None = None
    once: bool = False

    def at(self, must: float, aim: float | None = None) -> "Contender":
        return replace(self, must=must, aim=aim)


@dataclass(frozen=True)
class Case:
    """The workload `work` on the input `data`. Times are for one `unit`."""

    name: str
    title: str
    work: str
    data: str
    ours: Contender
    rivals: list[Contender]
    unit: str = "client"

    @property
    def turns(self) -> int:
        """How often each side is measured. Close rivals take turns, as a machine's speed drifts."""
        is_close = any(rival.module == "hand_numpy" for rival in self.rivals)
        return 5 if is_close or FEDJAX_MEMORY in self.rivals else 1

    @property
    def contenders(self) -> dict[str, Contender]:
        """Us, us again on the newest TensorFlow if the comparison is on TFF's, and the rivals."""
        own = {"ours": self.ours}
        if self.ours.environment == "tff" and self.work != "fedavg_tff":
            own["newest"] = replace(self.ours, environment="newest")
        return own | {rival.label: rival for rival in self.rivals}


OURS = Contender("ours", "ours", "newest")
OURS_TF = Contender("ours", "ours", "tff")
OURS_DATASETS = replace(OURS_TF, backend="datasets")
TFF_SQL = Contender("TFF SQL", "tff", "tff", "sql")
TFF_PARSED = Contender("TFF SQL, parsed", "tff", "tff", "sql_parsed")
TFF_FILES = Contender("TFF FilePerUser", "tff", "tff", "files")
TFF_MEMORY = Contender("TFF in memory", "tff", "tff", "memory")
FEDJAX_SQL = Contender("FedJAX SQLite", "fedjax", "fedjax", "sql")
FEDJAX_MEMORY = Contender("FedJAX in memory", "fedjax", "fedjax", "memory")
FLOWER = Contender("Flower Datasets", "flower", "flower")
FLOWER_ONCE = replace(FLOWER, once=True)
GROUPER = Contender("Dataset Grouper", "grouper", "grouper")
TF_DATA = Contender("tf.data in memory", "hand_tf", "tff")
TF_FLOOR = Contender("tf.data in memory, unshuffled", "hand_tf", "tff", "unshuffled", must=None)
TFRECORDS = Contender("tf.data, TFRecord per client", "hand_tf", "tff", "files")
NUMPY = Contender("NumPy in memory", "hand_numpy", "newest")
# Its Python objects, one for each example, were all made before the clock started.
NUMPY_FLOOR = replace(NUMPY, label="NumPy in memory, all decoded", must=None)
# Our ragged rows are the caller's to change. The first copies its rows too; the second does not.
NUMPY_COPIES = replace(NUMPY, backend="private")
NUMPY_SHARED = replace(NUMPY, label="NumPy in memory, rows shared", must=None)
NPY = Contender("NumPy memory map", "hand_numpy", "newest")
PLAIN_WRITE = Contender("Plain write and fsync", "hand_numpy", "newest", must=None, aim=1)

# fmt: off
MAIN = [
    Case("client", "A client's dataset, images", "client", "images", OURS_TF,
         [TFF_SQL.at(5, 10), TFRECORDS.at(4), TF_DATA]),
    *(Case(f"class-{tff.backend}", title, "client", "images", replace(OURS_TF, backend=tff.backend),
           [tff.at(2, 4)])
      for title, tff in [("FilePerUserClientData", TFF_FILES), ("TestClientData", TFF_MEMORY),
                         ("SqlClientData", TFF_SQL),
                         ("load_and_parse_sql_client_data", TFF_PARSED)]),
    Case("pooled", "Pooled dataset, images", "pooled", "images", OURS_TF,
         [TFF_SQL.at(4, 8), GROUPER, TF_DATA, TF_FLOOR]),
    Case("cohorts", "Cohorts, images", "cohorts", "images", OURS,
         [FEDJAX_SQL.at(10, 20), FEDJAX_MEMORY.at(2, 5), NUMPY]),
    Case("write", "Write from arrays, images", "write", "images", OURS,
         [FEDJAX_SQL.at(2), PLAIN_WRITE]),
    Case("csv", "CSV to the first client", "csv", "csv", OURS, [FLOWER_ONCE.at(25, 40)], "run"),
    Case("dirichlet", "Dirichlet to the first client", "dirichlet", "labels", OURS,
         [FLOWER_ONCE.at(30, 60)], "run"),
]

SHAPES = {
    "text": "short text", "tokens": "ragged tokens", "jpegs": "JPEGs", "wide": "200 columns",
    "single": "clients of 1", "huge": "a client of 100,000", "tailed": "heavy-tailed sizes",
}
WIDE = [
    # TFF's in-memory class is its fastest for one client, but it cannot hold ragged rows.
    *(Case(f"client-{data}", f"A client's dataset, {shape}", "client", data, OURS_TF,
           [(TFF_SQL if data == "tokens" else TFF_MEMORY), TF_DATA])
      for data, shape in SHAPES.items()),
    *(Case(f"pooled-{data}", f"Pooled dataset, {shape}", "pooled", data, OURS_TF,
           [TFF_SQL, TF_DATA, TF_FLOOR])
      for data, shape in SHAPES.items()),
    *(Case(f"cohorts-{data}", f"Cohorts, {shape}", "cohorts", data, OURS,
           [FEDJAX_MEMORY, *([NUMPY_COPIES, NUMPY_SHARED] if data == "tokens" else [NUMPY])])
      for data, shape in SHAPES.items()),
    *(Case(f"cohorts-{data}", f"Cohorts, {shape}", "cohorts", data, OURS,
           [FEDJAX_MEMORY, NUMPY_FLOOR])
      for data, shape in [("more-text", "800,000 short texts"),
                          ("more-tokens", "800,000 rows of ragged tokens")]),
    Case("views", "A chain of views, images", "views", "images", OURS_TF,
         [TFF_MEMORY, TF_DATA]),
    Case("save", "Save a view, images", "save", "images", OURS, [FEDJAX_SQL]),
    Case("statistics", "Label counts, images", "label_counts", "images", OURS,
         [FEDJAX_MEMORY, NUMPY], "run"),
    Case("cold", "Open and read a cohort, cold cache", "cold", "images", OURS,
         [FEDJAX_SQL, NPY]),
    Case("import", "Import", "imports", "", OURS,
         [replace(rival, label=label, once=True) for label, rival in
          [("TFF", TFF_SQL), ("FedJAX", FEDJAX_SQL), ("Flower Datasets", FLOWER)]], "run"),
]

TRAINING = [
    Case("fedavg-tf-datasets", "TensorFlow, fed datasets", "fedavg_tensorflow", "images",
         OURS_DATASETS, [TFF_SQL, TFF_MEMORY], "round"),
    Case("fedavg-tf-arrays", "TensorFlow, fed arrays", "fedavg_tensorflow", "images", OURS,
         [FEDJAX_SQL, FEDJAX_MEMORY], "round"),
    Case("fedavg-tff", "TFF", "fedavg_tff", "images", OURS_DATASETS, [TFF_SQL, TFF_MEMORY],
         "round"),
    Case("fedavg-jax", "JAX", "fedavg_jax", "images", OURS, [FEDJAX_SQL, FEDJAX_MEMORY, FLOWER],
         "round"),
    Case("fedavg-jax-tff", "JAX, in TFF's environment", "fedavg_jax", "images", OURS_TF, [TFF_SQL],
         "round"),
]
# fmt: on

GROUPS = {"Main paths": MAIN, "Other inputs": WIDE, "Federated averaging": TRAINING}
