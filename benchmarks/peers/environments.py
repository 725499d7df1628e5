"""The Python environment of each contender."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VARIABLES = {
    **os.environ,
    "FLWR_TELEMETRY_ENABLED": "0",
    "HF_DATASETS_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "NO_GCE_CHECK": "true",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
# Requirements and overrides. Dataset Grouper asks for TensorFlow 2.12, whose old typing-extensions
# Beam cannot import; it gets the TensorFlow that TFF runs on.
PEERS = {
    "fedjax": (["fedjax==0.0.17", "jax==0.10.2", "tensorflow==2.22.1"], []),
    "flower": (["flwr-datasets==0.6.1", "datasets==4.8.5", "jax==0.10.2"], []),
    "grouper": (
        [
            "dataset-grouper==0.3.0",
            "apache-beam==2.79.0",
            "tensorflow-metadata==1.14.0",
            "importlib-resources",
        ],
        ["tensorflow==2.14.1", "numpy==1.25.2", "protobuf==4.25.9"],
    ),
}


def python(name: str) -> str:
    """Returns an environment's interpreter. A peer's environment is built if it is out of date."""
    if name == "newest":
        return sys.executable
    if name == "tff":
        return str(ROOT / ".venv-tff/bin/python")
    folder = ROOT / f".venv-bench-{name}"
    interpreter, stamp = str(folder / "bin/python"), folder / "bench.stamp"
    requirements, overrides = PEERS[name]
    if not stamp.exists() or stamp.read_text() != repr(PEERS[name]):
        print(f"Building {folder.name}", flush=True)
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", "3.11", folder], check=True)
        (folder / "overrides.txt").write_text("\n".join(overrides))
        install = ["uv", "pip", "install", "-q", "--python", interpreter]
        subprocess.run(
            [*install, "--override=overrides.txt", *requirements], check=True, cwd=folder
        )
        stamp.write_text(repr(PEERS[name]))
    return interpreter
