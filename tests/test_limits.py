"""Files past each stated limit are refused, by a process with little memory and processor time."""

import gzip
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

import tff_clientdata as cd
from tests.ingest.sources import write_fedjax_rows, write_files
from tff_clientdata.base import limits

PROGRAM = """
import resource, sys
import pyarrow as pa
import tff_clientdata as cd

pa.set_cpu_count(2)  # Each thread's stack and heap count towards the cap.
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    getattr(cd, sys.argv[1])(*sys.argv[2:])
except (cd.InputError, cd.StoreError) as error:
    print(error)
"""
MIB = 1 << 20


def table(path, content):
    path.write_bytes(content)
    return "from_table", path, "id"


def nesting(folder):
    row = b'{"id": 1, "x": %s1%s}' % (b'{"a":' * 200_000, b"}" * 200_000)
    return table(folder / "a.jsonl", row), "nest|deep"


def features(folder):
    count = 10 * limits.MAX_FEATURES
    content = ",".join(["id", *map("c{}".format, range(count))]) + "\n1" + ",1" * count
    return table(folder / "a.csv", content.encode()), f"{limits.MAX_FEATURES:,}"


def id_length(folder):
    content = b"id,x\n" + b"a" * 10 * MIB + b",1\n"
    return table(folder / "a.csv", content), f"{limits.MAX_ID_BYTES:,}"


def row_of_8_gib(folder):
    content = gzip.compress(b"id,x\n1,2\n1,") + gzip.compress(b"a" * MIB) * 8192
    return table(folder / "a.csv.gz", content), f"{limits.MAX_ROW_BYTES:,}"


def json_line_of_8_gib(folder):
    content = gzip.compress(b'{"id": 1, "x": "') + gzip.compress(b"a" * MIB) * 8192
    return table(folder / "a.jsonl.gz", content), f"{limits.MAX_ROW_BYTES:,}"


def json_list_of_8_gib(folder):
    content = gzip.compress(b'[{"id": 1, "x": "') + gzip.compress(b"a" * MIB) * 8192
    return table(folder / "a.json.gz", content), f"{limits.MAX_DECOMPRESSED_BYTES:,}"


def fedjax_client_of_8_gib(folder):
    pytest.importorskip("msgpack")
    packer = zlib.compressobj()
    first, other = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    path = write_fedjax_rows(folder / "a.sqlite", [(b"a", first + other * 8191, 1)])
    return ("from_fedjax", path), "limit"


def repeated_cells(folder):
    pytest.importorskip("python_calamine")
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    content = f"""<office:document-content xmlns:office="{urn}:office:1.0"
        xmlns:table="{urn}:table:1.0"><office:body><office:spreadsheet><table:table table:name="s">
        <table:table-row table:number-rows-repeated="9000"><table:table-cell
        table:number-columns-repeated="9999" office:value-type="float" office:value="1"/>
        </table:table-row></table:table></office:spreadsheet></office:body>
        </office:document-content>"""
    with zipfile.ZipFile(folder / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content)
    return ("from_table", folder / "a.ods", "id"), f"{limits.MAX_EMPTY_CELLS:,}"


def pixels(folder):
    pytest.importorskip("PIL")

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT", b"IEND"]))
    return ("from_image_folder", write_files(folder, {"a/0.png": png})), "pixels"


def manifest(folder):
    cd.from_table({"id": [1], "x": [1]}, "id", path=folder)
    with open(folder / "manifest.json", "r+b") as file:
        file.truncate(8 << 30)
    return ("load", folder), f"{limits.MAX_MANIFEST_BYTES:,}"


@pytest.mark.parametrize(
    "make",
    [
        *(nesting, features, id_length, row_of_8_gib, json_line_of_8_gib),
        *(json_list_of_8_gib, fedjax_client_of_8_gib, repeated_cells, pixels, manifest),
    ],
)
def test_it_is_refused(make, tmp_path):
    arguments, pattern = make(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(pattern, done.stdout), done.stdout[:1000]
