"""The manifest: the one file that says what a store holds, and so what makes it a store."""

import dataclasses
import json
import os
import re
from typing import Any

import xxhash

from tff_clientdata.base import limits
from tff_clientdata.base.errors import MissingStoreError, StoreError
from tff_clientdata.store.feature import Feature, element_from_json, element_to_json, schema
from tff_clientdata.store.files import CHUNK_BYTES, MANIFEST_NAME, File, coarse_chunk_size

NAME = MANIFEST_NAME
FORMAT = "tff_clientdata"
VERSION = 2

OWN_NAME = re.compile(
    r"(shard|clients|blocks|checksums|attributes|source_rows|manifest|scratch)-[0-9a-f]{32}(\.arrow)?"
)
"""The names that a writer gives its files. Each is random, and so never used twice."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a store holds. `docs/format.md` describes each field."""

    element: Any
    num_clients: int
    num_examples: int
    max_client_examples: int
    splits_clients: bool
    id_salt: int
    max_id_bytes: int
    origin: dict[str, Any]
    clients: File
    blocks: File
    checksums: File
    shards: tuple[File, ...]
    attributes: File | None = None
    source_rows: File | None = None
    root_checksums: bytes = b""

    @property
    def files(self) -> list[File]:
        """Every file of the store but the manifest."""
        optional = filter(None, (self.attributes, self.source_rows))
        return [self.clients, self.blocks, self.checksums, *optional, *self.shards]

    def to_bytes(self) -> bytes:
        """Returns the manifest's file."""
        fields = dataclasses.asdict(dataclasses.replace(self, element=None))
        body = {"format": FORMAT, "version": VERSION, **fields}
        body["element"] = element_to_json(self.element)
        body["root_checksums"] = self.root_checksums.hex()
        return _text({**body, "checksum": _checksum(body)})


def _text(body: dict[str, Any]) -> bytes:
    return json.dumps(body, indent=1).encode() + b"\n"


def is_as_written(text: bytes) -> bool:
    """Tells whether a manifest that parses has the very bytes that a writer gives it."""
    return text == _text(json.loads(text))


def _checksum(body: dict[str, Any]) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(body, separators=(",", ":")).encode())


def _file(record: dict[str, Any]) -> File:
    if not OWN_NAME.fullmatch(record["name"]):
        raise ValueError(f"{record['name']!r} is not the name of a store's file")
    size = int(record["size"])
    chunk_bytes = int(record.get("chunk_bytes", coarse_chunk_size(size)))  # Format 1 has none.
    if chunk_bytes.bit_count() != 1 or not 64 <= chunk_bytes <= max(size, CHUNK_BYTES):
        raise ValueError(f"{record['name']} cannot have chunks of {chunk_bytes} bytes")
    return File(record["name"], size, int(record["checksum"]), chunk_bytes)


def _move_class_names(origin: dict[str, Any], element: Any) -> None:
    """Gives the label of a store of format 1 the names that that format keeps in the origin."""
    label = element.get("label") if isinstance(element, dict) else None
    if "class_names" in origin and isinstance(label, Feature) and "int" in label.dtype:
        element["label"] = label.with_classes(origin.pop("class_names"))


def parse(text: bytes, path: str) -> Manifest:
    """Returns the manifest in `text`, which was read from `path`."""
    try:
        body = json.loads(text)
        if body["format"] != FORMAT:
            raise ValueError(f"its format is {body['format']!r}")
        if body["version"] > VERSION:
            raise StoreError(
                f"{path} has format version {body['version']}, and this release reads up to "
                f"{VERSION}: upgrade tff_clientdata."
            )
        if body.pop("checksum") != _checksum(body):
            raise ValueError("its checksum is wrong")
        numbers = "num_clients", "num_examples", "max_client_examples", "id_salt", "max_id_bytes"
        fields: dict[str, Any] = {name: int(body[name]) for name in numbers}
        fields |= {name: _file(body[name]) for name in ("clients", "blocks", "checksums")}
        element, origin = element_from_json(body["element"]), dict(body["origin"])
        if body["version"] == 1:
            _move_class_names(origin, element)
        fields |= {
            name: _file(body[name]) for name in ("attributes", "source_rows") if body.get(name)
        }
        manifest = Manifest(
            element=element,
            origin=origin,
            splits_clients=bool(body["splits_clients"]),
            shards=tuple(map(_file, body["shards"])),
            root_checksums=bytes.fromhex(body.get("root_checksums", "")),
            **fields,
        )
        schema(manifest.element)  # Which refuses too many features.
        if manifest.num_clients < 1 or not 0 <= manifest.id_salt < 1 << 64:
            raise ValueError("its index is impossible")
        if not 0 <= manifest.max_id_bytes <= limits.MAX_ID_BYTES:
            raise ValueError("its ids are too long")
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as e:
        raise StoreError(
            f"{path} is damaged, or is no store's manifest ({e!r}): restore it from a copy."
        ) from e
    return manifest


def read_bytes(folder: str) -> bytes:
    """Returns the manifest's file from a store's folder."""
    path = os.path.join(folder, NAME)
    if not os.path.isfile(path):
        raise MissingStoreError(
            f"There is no store at {folder}: it has no {NAME}. Check the path, or make a store "
            "there with save() or from_table(..., path=)."
        )
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limits.MAX_MANIFEST_BYTES:
            raise StoreError(f"{path} is over the limit of {limits.MAX_MANIFEST_BYTES:,} bytes.")
        return file.read()


def read(folder: str) -> Manifest:
    """Returns the manifest of the store in `folder`."""
    return parse(read_bytes(folder), os.path.join(folder, NAME))
