"""Federated Stack Overflow: questions and answers, by author, with their vocabularies."""

import collections
import itertools
import json
import numbers
import tarfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.hosted import database, download
from tff_clientdata.store import Feature

_ARCHIVE = download.Archive("stackoverflow.sqlite.lzma", None, max_bytes=1 << 40)
_WORDS = download.Archive(
    "stackoverflow.word_count.tar.bz2",
    "1dc00256d6e527c54b9756d968118378ae14e6692c0b3b6cad470cdd3f0c519c",
    max_bytes=2 << 30,
)
_TAGS = download.Archive(
    "stackoverflow.tag_count.tar.bz2",
    "6fe281cec490d9384a290d560072438e7e2b377bbb823876ce7bd6f82696772d",
    max_bytes=256 << 20,
)
_ELEMENT = collections.OrderedDict(
    (name, Feature("int64" if name == "score" else "string").as_text)
    for name in ("creation_date", "score", "tags", "title", "tokens", "type")
)

# Made-up posts: the tags and title of each thread, then each author's (thread, score, tokens).
_THREADS = (
    ("python|list|sorting|tuples", "sort a list of pairs by the second item"),
    ("sql|join|null|sqlite", "why does my join lose rows ?"),
    ("git|branch|merge|rebase", "undo a merge that is not pushed"),
    ("c|pointers|arrays|sizeof", "size of an array inside a function"),
    ("html|css|layout|flexbox", "centre a box on the page"),
)
_POSTS = {
    "synthetic_1": (
        (0, 4, "i have a list of pairs and want the smallest second item first ."),
        (1, 0, "some rows vanish when the key is null ."),
        (2, 7, "reset the branch to the commit before the merge ."),
    ),
    "synthetic_2": (
        (0, 12, "pass a key function that returns the second item ."),
        (2, 1, "i merged the wrong branch , how do i go back ?"),
        (3, -1, "sizeof gives eight for every array that i pass ."),
    ),
    "synthetic_3": (
        (1, 3, "null never equals null , so use a left join ."),
        (4, 2, "my box stays in the corner whatever margin i set ."),
    ),
}
_ANSWERS = {("synthetic_1", 2), ("synthetic_2", 0), ("synthetic_3", 1)}

Counts = collections.OrderedDict[str, int]


def load_data(cache_dir: download.CacheDir = None) -> tuple[ClientData, ClientData, ClientData]:
    """Returns (train, held_out, test), downloading and converting them on first use.

    They have 342,477, 38,758 and 204,088 authors, sorted by id, with 135,818,730, 16,491,230 and
    16,586,035 examples. An example is an `OrderedDict` of the strings `creation_date`, `tags`
    (joined by `|`), `title`, `tokens` (joined by spaces) and `type` (`question` or `answer`), and
    the int64 `score`. The posts are by Stack Overflow's users, under CC BY-SA 3.0, as prepared by
    TFF.

    The first call needs about 125 GB of free disk and over an hour. It stops early if the disk
    has too little room.

    Args:
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    names = "train", "heldout", "test"
    train, held_out, test = database.load_splits(_ARCHIVE, _ELEMENT, names, cache_dir)
    return train, held_out, test


def load_word_counts(cache_dir: download.CacheDir = None, vocab_size: int | None = None) -> Counts:
    """Returns how many training authors use each word, the most common first.

    Args:
        cache_dir: Where files are kept; by default `~/.tff`.
        vocab_size: How many words to read; by default all 6,005,329.
    """
    if vocab_size is not None:
        if not isinstance(vocab_size, numbers.Integral):
            raise TypeError(f"vocab_size should be None or int, got {vocab_size!r}.")
        if vocab_size <= 0:
            raise InputError(f"vocab_size must be positive, got {vocab_size}.")

    def parse(file: IO[bytes]) -> Counts:
        pairs = (line.rsplit(maxsplit=1) for line in itertools.islice(file, vocab_size))
        return collections.OrderedDict((word.decode(), int(count)) for word, count in pairs)

    return _read_member(_WORDS, cache_dir, parse)


def load_tag_counts(cache_dir: download.CacheDir = None) -> Counts:
    """Returns how many training authors use each of the 50,454 tags, the most common first.

    Args:
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    counts = collections.Counter(_read_member(_TAGS, cache_dir, json.load))
    return collections.OrderedDict(counts.most_common())


def create_synthetic_data_dictionary() -> dict[str, collections.OrderedDict[str, Any]]:
    """Returns the features of each client of `get_synthetic`: lists of bytes, and int64 scores."""
    clients = {}
    for client_id, posts in _POSTS.items():
        threads, scores, tokens = zip(*posts, strict=True)
        clients[client_id] = collections.OrderedDict(
            creation_date=[b"2015-03-1%d 09:30:00.5 UTC" % thread for thread in threads],
            score=np.array(scores, np.int64),
            tags=[_THREADS[thread][0].encode() for thread in threads],
            title=[_THREADS[thread][1].encode() for thread in threads],
            tokens=[text.encode() for text in tokens],
            type=[b"answer" if (client_id, t) in _ANSWERS else b"question" for t in threads],
        )
    return clients


def get_synthetic() -> ClientData:
    """Returns `synthetic_1`, `synthetic_2` and `synthetic_3`, with 3, 3 and 2 made-up posts."""
    return TestClientData(create_synthetic_data_dictionary())


def get_synthetic_word_counts() -> Counts:
    """Returns `load_word_counts` for the clients of `get_synthetic`."""
    return _count_authors("tokens", b" ")


def get_synthetic_tag_counts() -> Counts:
    """Returns `load_tag_counts` for the clients of `get_synthetic`."""
    return _count_authors("tags", b"|")


def _count_authors(feature: str, separator: bytes) -> Counts:
    counts: collections.Counter[str] = collections.Counter()
    for client in create_synthetic_data_dictionary().values():
        words = set(separator.join(client[feature]).split(separator))
        counts.update(word.decode() for word in sorted(words))
    return collections.OrderedDict(counts.most_common())


def _read_member(
    archive: download.Archive, cache_dir: download.CacheDir, parse: Callable[[IO[bytes]], Any]
) -> Any:
    """Parses the one text file in a hosted `.tar.bz2`, without unpacking it to disk."""
    # TFF fetches these through Keras, and so keeps them in another place than its databases.
    path = download.cache_root(cache_dir, "~/.keras") / "datasets" / archive.name
    own = download.own_folder(cache_dir, archive.name)
    if not path.is_file() or archive.find_fault(path):
        path = download.fetch(archive, own)
    name = archive.name.removesuffix(".tar.bz2")
    try:
        with tarfile.open(path, "r:bz2") as members:
            for member in members:
                if member.offset_data + member.size > archive.max_bytes:
                    raise archive.too_large()
                if member.isfile() and member.name.removeprefix("./") == name:
                    return parse(members.extractfile(member))  # type: ignore[arg-type]
        raise ValueError(f"it has no file named {name}")
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise download.discard(own / archive.name, error) from error
