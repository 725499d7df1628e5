"""Makes each speaker of a play a client: python examples/shakespeare_speakers.py FILE [STORE].

FILE is laid out like Andrej Karpathy's tinyshakespeare.txt: blank lines separate speeches, and a
speech's first line is its speaker's name and a colon.
"""

import argparse
import pathlib
import re

import tff_clientdata as cd


def load_speakers(file: str | pathlib.Path, path: str | None = None) -> cd.ClientData:
    """Returns a client per speaker, with a `speech` per example. A speech may be empty."""
    text = pathlib.Path(file).read_text(encoding="utf-8-sig")
    speakers, speeches = [], []
    for block in re.split(r"\n{2,}", text.strip("\n")):
        heading, _, speech = block.partition("\n")
        if not heading.endswith(":"):
            raise ValueError(f"A speech must start with its speaker and a colon, not {heading!r}.")
        speakers.append(heading.removesuffix(":"))
        speeches.append(speech)
    table = {"speaker": speakers, "speech": speeches}
    return cd.from_table(table, client_column="speaker", path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the text")
    parser.add_argument("store", nargs="?", help="a folder to save the clients in")
    arguments = parser.parse_args()
    data = load_speakers(arguments.file, arguments.store)
    sizes = data.client_sizes()
    print(f"{len(data):,} speakers, {sizes.sum():,} speeches")
    print(f"{data.client_ids[sizes.argmax()]} has the most: {sizes.max():,}")


if __name__ == "__main__":
    main()
