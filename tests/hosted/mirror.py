"""A loopback server, and files for it in the layout of TFF's."""

import collections
import contextlib
import dataclasses
import hashlib
import http.server
import io
import pathlib
import sqlite3
import tarfile
import tempfile
import threading

import numpy as np
import tensorflow as tf


class Mirror(http.server.ThreadingHTTPServer):
    """Serves `files`, also as a proxy. It sends nothing until `gate` is set.

    Attributes:
        cut: Whether every answer stops halfway through the file.
        faults: By name, what to do to the next requests: answer with a status, or stop at a share.
        sent: By name, the bytes sent.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/tff"
        self.files, self.requests, self.cut, self.declares_length = {}, [], False, True
        self.faults, self.sent, self.takes_ranges = {}, collections.Counter(), True
        self.paths = set()
        self.asked, self.gate = threading.Event(), threading.Event()
        self.gate.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def publish(self, monkeypatch, module, content, attribute="_ARCHIVE"):
        """Serves `content` as a module's file, and as what its published hash, if any, is of."""
        archive = getattr(module, attribute)
        self.files[archive.name] = content
        if archive.sha256:
            changed = dataclasses.replace(archive, sha256=hashlib.sha256(content).hexdigest())
            monkeypatch.setattr(module, attribute, changed)
        elif archive.md5:
            changed = dataclasses.replace(archive, md5=hashlib.md5(content).hexdigest())
            monkeypatch.setattr(module, attribute, changed)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append(name)
        self.server.paths.add(self.path)
        self.server.asked.set()
        self.server.gate.wait()
        if name not in self.server.files:
            return self.send_error(404)
        content, server = self.server.files[name], self.server
        fault = (server.faults.get(name) or [0.5 if server.cut else 1.0]).pop(0)
        asked = self.headers.get("Range") if server.takes_ranges else None
        first, last = (asked or "bytes=0-")[6:].split("-")
        start, stop = int(first), min(len(content), int(last or len(content)) + 1)
        if isinstance(fault, int) or start >= len(content):
            self.send_response(fault if isinstance(fault, int) else 416)
            self.send_header("Retry-After", "7" if fault == 429 else "0")
            return self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
            if server.declares_length:
                self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            body = content[start : min(stop, int(len(content) * fault))]
            server.sent[name] += len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def record(example):
    message = tf.train.Example()
    for name, value in example.items():
        feature, array = message.features.feature[name], np.asarray(value)
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        elif array.dtype.kind == "f":
            feature.float_list.value.extend(array.ravel().tolist())
        else:
            feature.int64_list.value.extend(array.astype(np.int64).ravel().tolist())
    return message.SerializeToString()


def database(splits):
    """Returns the file of `{split: {client id: [example]}}`, with clients' rows interleaved."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection, connection:
        connection.executescript(
            """CREATE TABLE examples (split_name TEXT NOT NULL, client_id TEXT NOT NULL,
                serialized_example_proto BLOB NOT NULL);
            CREATE TABLE client_metadata (client_id TEXT NOT NULL, split_name TEXT NOT NULL,
                num_examples INTEGER NOT NULL);
            CREATE INDEX idx_examples_client_id_split ON examples (split_name, client_id);"""
        )
        clients = [(s, i, rows) for s, own in splits.items() for i, rows in own.items()]
        rows = [(n, s, i, record(e)) for s, i, own in clients for n, e in enumerate(own)]
        connection.executemany("INSERT INTO examples VALUES (?,?,?)", [r[1:] for r in sorted(rows)])
        connection.executemany(
            "INSERT INTO client_metadata VALUES (?,?,?)", [(i, s, len(r)) for s, i, r in clients]
        )
        connection.commit()
        with tempfile.TemporaryDirectory() as folder:
            connection.execute("VACUUM INTO ?", [f"{folder}/db"])
            return pathlib.Path(folder, "db").read_bytes()


def tar_of(members, mode="w:bz2"):
    """Returns an archive of `{name: bytes, or the text of a link's target}`."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def emnist_example(rng):
    return {"label": np.int32(rng.integers(62)), "pixels": rng.random((28, 28), np.float32)}


def celeba_example(rng, names):
    example = {name: rng.integers(2) == np.int64(1) for name in names}
    return dict(sorted({**example, "image": rng.integers(256, size=(84, 84, 3))}.items()))


def splits_of(names, make_example):
    """Returns splits that differ, with an empty client, and ids that sort unlike numbers."""
    rng = np.random.default_rng(0)
    return {
        name: {i: [make_example(rng) for _ in range(n)] for i, n in sizes}
        for name in names
        for sizes in [[("9", 3), ("10", 2), ("0", 0), (f"o'{name}", 1)]]
    }
