"""The programs in `examples/`, each run in a process of its own."""

import importlib.util
import os
import pathlib
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).parents[1]


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def start(name, *arguments):
    """Starts an example, which lists its imports among its output."""
    command = [sys.executable, "-X", "importtime", ROOT / "examples" / name, *map(str, arguments)]
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(name, *arguments, status=0):
    process = start(name, *arguments)
    output = process.communicate()[0]
    assert process.returncode == status, output[-3000:]
    return output


def figures(output, label):
    line = re.search(f"^{label}: .*", output, re.MULTILINE)[0]
    return [float(number) for number in re.findall(r"\d+\.\d+", line)]


def imports(output):
    return set(re.findall(r"^import time:.*\| +(\w+)", output, re.MULTILINE))


def tensors(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return [archive.read(name) for name in sorted(archive.namelist()) if "/data/" in name]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("digits") / "digits.clients"


@needs("sklearn")
def test_tensorflow(store):
    output = run("fedavg_digits.py", "--store", store)
    assert figures(output, "Test accuracy")[0] > 90 and "Round  1/30" in output
    assert "tensorflow" in imports(output)


@needs("sklearn", "jax")
@pytest.mark.parametrize("example", ["fedavg_jax.py", "fedavg_fast.py"])
def test_jax(store, example):
    output = run(example, "--store", store)
    assert figures(output, "Test accuracy")[0] > 90 and "tensorflow" not in imports(output)


@needs("sklearn", "torch")
def test_torch_killed_and_resumed_ends_with_the_same_weights(store, tmp_path):
    command = ["fedavg_torch.py", "--store", store, "--checkpoint"]
    # This run has no end in reach, so the kill finds it mid-way however fast it is.
    with start(*command, tmp_path / "broken.pt", "--rounds", 10**9) as process:
        try:
            assert any(line.startswith("Round  3/") for line in process.stdout)
        finally:
            process.kill()
        rounds = 33 + process.stdout.read().count("Round")

    output = run(*command, tmp_path / "broken.pt", "--rounds", rounds)
    assert 3 <= int(re.search(r"Resuming after round (\d+)", output)[1]) < rounds
    assert "Round  1/" not in output

    output = run(*command, tmp_path / "unbroken.pt", "--rounds", rounds)
    # The last round's number depends on when the kill came, so a fixed one is scored.
    assert float(re.search(r"Round 30/\d+ +([\d.]+)%", output)[1]) > 90
    assert "tensorflow" not in imports(output)
    assert len(tensors(tmp_path / "broken.pt")) == 4
    assert tensors(tmp_path / "broken.pt") == tensors(tmp_path / "unbroken.pt")


def test_table_of_real_ratings(real_data):
    output = run("train_table.py", real_data / "InstEval.csv", "s", "y")
    ours, constant = figures(output, "Held-out clients")
    assert ours < 0.97 * constant


def test_table_with_classes_and_gaps(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["site,size,colour,kind"]
    for row, size in enumerate(rng.normal(size=600)):
        colour = rng.choice(["red", "blue"])
        kind = "big" if size + (colour == "red") > 0.5 else "small"
        lines.append(f"s{row % 20},{size * 1000 if row % 50 else ''},{colour},{kind}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    output = run("train_table.py", tmp_path / "table.csv", "site", "kind")
    ours, constant = figures(output, "Held-out clients")
    assert ours > 90 and constant < 65
    assert "no feature 'knd'" in run(
        "train_table.py", tmp_path / "table.csv", "site", "knd", status=2
    )


@needs("sklearn")
def test_a_second_process_rebuilds_a_shared_partition(tmp_path):
    outputs = [
        run("shared_partition.py", role, tmp_path / "paper") for role in ("publish", "rebuild")
    ]
    first, second = (re.findall(r"fingerprint: (\w{64})", output) for output in outputs)
    assert first == second and len(set(first)) == 2
    assert re.search(r"Wrong labels: [1-9]\d+ of 1400", outputs[1])
    assert "tensorflow" not in imports(outputs[1])


@needs("sklearn", "torch")
def test_dataloader_with_workers(store):
    output = run("torch_dataloader.py", "--store", store)
    assert figures(output, "Test accuracy")[0] > 80 and "tensorflow" not in imports(output)


@needs("sklearn", "keras")
def test_keras(store):
    output = run("keras_fit.py", "--store", store, "--rounds", 3)
    assert figures(output, "Test accuracy")[0] > 70


@needs("sklearn", "pfl")
def test_pfl(store):
    output = run("pfl_fedavg.py", "--store", store, "--rounds", 10)
    assert figures(output, "Test accuracy")[0] > 85 and "tensorflow" not in imports(output)


@needs("torch")
def test_language_model_on_chats():
    output = run("chat_model.py")
    before, first, second = figures(output, "Held-out loss a token")
    assert second < first < before / 2 and "First chat: [{'role': 'user', 'content': " in output
