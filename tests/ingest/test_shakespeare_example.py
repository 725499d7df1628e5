import pathlib
import runpy

import pytest

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/shakespeare_speakers.py"
load_speakers = runpy.run_path(str(EXAMPLE))["load_speakers"]


def speeches(data):
    return {client: data.arrays(client)["speech"].tolist() for client in data.client_ids}


def test_speakers_are_clients(tmp_path):
    file = tmp_path / "play.txt"
    file.write_text("B:\nSay:\nwho?\n\nA:\n\n\nB:\nI.\n", newline="\r\n")
    assert speeches(load_speakers(file)) == {"A": [b""], "B": [b"Say:\nwho?", b"I."]}
    file.write_text("Prose.")
    with pytest.raises(ValueError, match="speaker"):
        load_speakers(file)


def test_the_real_text_agrees_with_a_reading_by_lines(real_data):
    wanted, lines = {}, None
    for line in (real_data / "tinyshakespeare.txt").read_bytes().splitlines():
        if not line:
            lines = None
        elif lines is None:
            wanted.setdefault(line[:-1].decode(), []).append(lines := [])
        else:
            lines.append(line)
    data = load_speakers(real_data / "tinyshakespeare.txt")
    assert (len(data), data.client_sizes().sum()) == (309, 7222)
    assert speeches(data) == {name: list(map(b"\n".join, own)) for name, own in wanted.items()}
