"""Everything that returns no TensorFlow object works where TensorFlow cannot be imported."""

import os
import pathlib
import subprocess
import sys

import tff_clientdata as cd
from tff_clientdata.hosted.download import MIRROR_VARIABLE

HERE = pathlib.Path(__file__).parent


def test_a_tour_of_the_library_needs_no_tensorflow(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(cd.__file__).parents[1])}
    environment[MIRROR_VARIABLE] = (tmp_path / "no-mirror").as_uri()  # Nothing is downloaded.
    command = [sys.executable, HERE / "tour_without_tensorflow.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr[-3000:]
