"""Bazel's entry point: runs pytest in the Python on PATH, which has the dependencies."""

import os
import sys

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.getcwd()
    os.execvp("python3", ["python3", "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]])
