"""A file's bytes, unpacked, and the format that they show, whatever the file's name."""

import contextlib
import lzma
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError

_PACKINGS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ\0": "xz",
    rb"PK\x03\x04": "zip",
}
_FORMATS = {
    rb"PAR1[\0-\x1f]": "parquet",
    rb"ARROW1\0\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "excel",
}
_THEN = "and pass a dict of its arrays"
# A label, then pairs of an index and a value, of which some are no time of day.
_LIBSVM = (
    rb"(#.*\n)*(?=(?s:.*)\s\d+:(?![0-5]\d\s)[-+.\d]+\s)"
    rb"[-+]?\d[-+.,\deE]*([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\r?\n|[\d:]*\Z)"
)
_OTHERS = {
    rb"SQLite format 3\0": "an SQLite database: use SqlClientData or from_fedjax",
    rb"\x89HDF": "an HDF5 file: use from_hdf5",
    rb"\x93NUMPY": "a NumPy array: pass a dict of loaded arrays",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded: pass the table that it holds",
    rb"(?s).{257}ustar[\0 ]": "a tar archive: unpack it first",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file: use scipy.io.loadmat, {_THEN}",
    rb"(?i)\s*(%.*\n\s*)*@relation\s": f"an ARFF file: use scipy.io.arff.loadarff, {_THEN}",
    _LIBSVM: f"in the libsvm format: use sklearn.datasets.load_svmlight_file, {_THEN}",
    rb"(?s)RIFF.{4}WAVE|fLaC\0|OggS\0|ID3[\2-\4]": (
        f"a sound file (WAV, FLAC, Ogg or MP3): use soundfile.read, {_THEN}"
    ),
    rb"<stata_dta>|\$FL[23]@|\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": (
        "a Stata, SPSS or SAS file: load it with pandas, and pass the DataFrame"
    ),
    rb"RD[XA][23]\n|X\n\0\0\0[\2\3]": "an R data file: save it from R as CSV or Parquet",
    rb"Obj\x01|ORC[\0-\x09]": "an Avro or ORC file: save it as Parquet",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "an image: use from_image_folder",
    rb"%PDF-": "a PDF document",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, perhaps from a failed download",
    rb"version https://git-lfs": "a Git LFS pointer: run git lfs pull",
}
_WORKBOOKS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def _match(table: dict[bytes, str], head: bytes) -> str | None:
    return next((name for pattern, name in table.items() if re.match(pattern, head)), None)


class File:
    """A local file, perhaps compressed.

    Attributes:
        path: Where it is.
        head: Its first bytes, unpacked.
    """

    def __init__(self, path: str) -> None:
        self.path, self._member, self._is_npz = path, "", False
        with open(path, "rb") as raw:
            self.head = raw.read(512)
        self._packing = _match(_PACKINGS, self.head)
        if self._packing == "zip":
            self._look_inside()
        if self._packing:
            with self._unpacked() as stream:
                self.head = stream.read(512)

    def _look_inside(self) -> None:
        with zipfile.ZipFile(self.path) as archive:
            members = archive.infolist()
        names = [m.filename for m in members if not m.is_dir() and "__MACOSX" not in m.filename]
        self._is_npz = bool(names) and all(name.endswith(".npy") for name in names)
        if self._is_npz or _WORKBOOKS.intersection(names):
            self._packing = None
            self._check_size(sum(member.file_size for member in members))
        elif len(names) == 1 and not members[-1].flag_bits & 1:
            self._member = names[0]
        else:
            raise InputError(
                f"{self.path} is an archive that has a password or several files ({names[:5]}). "
                "Unpack it, and pass the tables."
            )

    def format(self, encoding: str | None) -> str:
        """Returns the name of the format."""
        if self._is_npz:
            return "npz"
        head = self.head
        if head.lstrip().startswith(b"%"):  # The comments above ARFF's header can be long.
            with self._unpacked() as stream:
                head = stream.read(1 << 16)
        if other := _match(_OTHERS, head):
            raise InputError(f"{self.path} is not a table. It is {other}.")
        if found := _match(_FORMATS, self.head):
            return found
        text = self.head.decode(encoding or "utf-8", "replace").lstrip("\ufeff")
        is_json = re.match(r'\s*((\[\s*)?\{\s*["}]|\[\s*(\[|[-\d.]+,|"[^"]*",))', text)
        if self.path.lower().endswith(".json"):  # Read as JSON, a comment on top is reported.
            is_json = is_json or re.search(r'\{\s*"', text)
        return "json" if is_json or self.is_named_json_lines else "csv"

    @property
    def is_named_json_lines(self) -> bool:
        """Whether its suffix is that of JSON Lines."""
        return re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", self.path) is not None

    @property
    def is_packed(self) -> bool:
        """Whether the file is compressed."""
        return self._packing is not None

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            if self._packing == "xz":
                stream = pa.PythonFile(lzma.open(self.path), "r")  # noqa: SIM115
            elif self._packing == "zip":
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                stream = pa.PythonFile(archive.open(self._member), "r")
            else:
                stream = pa.input_stream(pa.OSFile(self.path), self._packing)
            yield stack.enter_context(stream)

    @contextlib.contextmanager
    def utf8(self, encoding: str | None) -> Iterator[Any]:
        """Opens the text as a stream of UTF-8, without a byte-order mark."""
        encoding = encoding or "utf-8"
        with self._unpacked() as stream:
            text = pa.transcoding_input_stream(stream, encoding, "utf-8")
            if self.head.decode(encoding, "replace").startswith("\ufeff"):
                text.read(len("\ufeff".encode()))
            yield text

    @contextlib.contextmanager
    def seekable(self, mapped: bool = False) -> Iterator[Any]:
        """Opens the bytes for random access. A compressed file is unpacked into memory."""
        if not self._packing:
            with (pa.memory_map if mapped else pa.OSFile)(self.path) as source:
                yield source
            return
        self.check_fits()
        with self._unpacked() as stream:
            yield pa.BufferReader(stream.read())

    def check_fits(self) -> None:
        """Refuses a file too large to hold whole, without holding it to find out."""
        size = 0
        with self._unpacked() as stream:
            while block := stream.read(1 << 20):
                self._check_size(size := size + len(block))

    def _check_size(self, size: int) -> None:
        if size > limits.MAX_DECOMPRESSED_BYTES:
            raise InputError(
                f"{self.path} must be held whole, but is over the limit of "
                f"{limits.MAX_DECOMPRESSED_BYTES:,} bytes. Save it as CSV, as JSON Lines, or as "
                "Parquet that is not inside an archive."
            )
