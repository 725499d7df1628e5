"""Reading the one text file in a hosted `.tar.bz2`. Nothing is unpacked to disk."""

import tarfile
from collections.abc import Callable
from typing import IO, TypeVar

from tff_clientdata.hosted import download

T = TypeVar("T")


def read(
    archive: download.Archive, cache_dir: download.CacheDir, parse: Callable[[IO[bytes]], T]
) -> T:
    """Returns what `parse` makes of the member that is named as the archive is, less its suffix."""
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
