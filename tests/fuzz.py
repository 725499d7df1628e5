"""Mutates files that the library parses, and reads them: `python -m tests.fuzz SECONDS`.

A file may load, or be refused with one of the library's errors. Anything else is a finding.
"""

import collections
import contextlib
import faulthandler
import json
import logging
import pathlib
import random
import sys
import tempfile
import time
import traceback

import tff_clientdata as cd
from tests.store import sample
from tff_clientdata.store import manifest

ODD = [None, -1, 0, 1, 2**31, 2**63, 10**30, 1.5, "", "x", "string", [], [None], {}, True]
TOKENS = [
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"NA",
    b"1e999",
    b"-",
    b"{",
    b"[",
    b"null",
]
TEXTS = {
    "table.csv": 'user,x,when,note\na,1.5,2024-01-31,"p,q"\nb,NA,2024-02-01,r\na,3,2024-03-01,\n',
    "table.jsonl": '{"user":"a","x":[1,2],"m":{"k":true}}\n{"user":"b","x":[],"m":{"k":false}}\n',
    "leaf.json": '{"users":["a","b"],"num_samples":[2,1],"user_data":{"a":{"x":[[1.5],[2]],'
    '"y":[0,1]},"b":{"x":[[3]],"y":[1]}}}',
}


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content))
        word = rng.choice([0, -1, 1 << 31, (1 << 63) - 1, rng.randrange(64)])
        new = rng.choice([rng.randbytes(1), word.to_bytes(8, "little", signed=True)])
        at -= at % len(new)
        content[at : at + len(new)] = new[: len(content) - at]
    return content


def mutate_text(rng, content):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice([b"", *TOKENS]) + content[at + rng.randrange(4) :]
    return content


def mutate_manifest(rng, content):
    """Changes one value, and mends the checksum so that the parser goes on."""
    node = body = json.loads(content)
    del body["checksum"]
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9):
            break
        node = node[key]
    node[key] = rng.choice(ODD)
    return json.dumps({**body, "checksum": manifest._checksum(body)}).encode()


def read(data):
    repr(data)
    for client_id in data.client_ids:
        with contextlib.suppress(cd.UnknownClientError):  # A damaged index may not find it.
            data.arrays(client_id)
    cd.export.to_arrow(data)


def read_store(path):
    with contextlib.suppress(cd.StoreError):
        cd.verify(path.parent)
    read(cd.load(path.parent))


def main(folder, seconds):
    sample.write(folder / "store")
    targets = [
        (path, mutate_manifest if path.suffix == ".json" else mutate_bytes, read_store)
        for path in (folder / "store").iterdir()
    ]
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
        load = cd.from_leaf if name == "leaf.json" else lambda path: cd.from_table(path, "user")
        targets.append((folder / name, mutate_text, lambda path, load=load: read(load(path))))
    rng, counts, findings = random.Random(), collections.Counter(), {}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        path, mutate, use = rng.choice(targets)
        whole = path.read_bytes()
        path.write_bytes(mutated := mutate(rng, whole))
        try:
            use(path)
            counts["read"] += 1
        except (cd.StoreError, cd.InputError):
            counts["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            where = [f"{f.filename}:{f.lineno}" for f in frames if "tff_clientdata" in f.filename]
            shown = mutated if mutate is mutate_text else path.name
            findings.setdefault((where[-1], type(error)), f"{error!r:.150} on {shown}")
        path.write_bytes(whole)
    print(dict(counts), *(f"{where}: {what}" for (where, _), what in findings.items()), sep="\n")
    return bool(findings)


if __name__ == "__main__":
    faulthandler.enable()
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(pathlib.Path(scratch), float(sys.argv[1])))
