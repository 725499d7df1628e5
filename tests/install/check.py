"""Runs the README's install command in a fresh environment, and then `first_use.py` in it.

    python tests/install/check.py [newest | lowest | tensorflow-2.17]

It checks the Python that runs it, on any system, and needs only the standard library. The resolver
is the pip that comes with that Python, because pip and uv can choose different versions.
"""

import argparse
import json
import os
import pathlib
import platform
import re
import subprocess
import tempfile
import time
import venv

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CASES = {
    "newest": "the README's command alone, which must choose the newest TensorFlow",
    "lowest": "every requirement at its floor in pyproject.toml",
    "tensorflow-2.17": "beside the last TensorFlow that needs NumPy 1",
}


def constraints(case):
    """Returns the versions that a case fixes."""
    if case == "lowest":
        floors = re.findall(r'"([\w-]+)>=([\d.]+)', (ROOT / "pyproject.toml").read_text("utf-8"))
        return [f"{name}=={version}" for name, version in floors]
    return ["tensorflow==2.17.*"] if case == "tensorflow-2.17" else []


def check(case, folder):
    """Raises if the case does not install or does not work. Returns the versions that pip chose."""
    venv.create(folder / "env", with_pip=True)
    python = folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    # With the checkout on the path, a file that the wheel lacks would not be missed.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["TFF_CLIENTDATA_CACHE"] = str(folder / "cache")

    def run(*arguments, cwd):
        subprocess.run([python, *arguments], cwd=cwd, env=environment, check=True)

    def install(*arguments):
        report = folder / "report.json"
        run("-m", "pip", "install", "-q", "--no-compile", "--report", report, *arguments, cwd=ROOT)
        chosen = (item["metadata"] for item in json.loads(report.read_bytes())["install"])
        return {package["name"].lower(): package["version"] for package in chosen}

    (folder / "constraints.txt").write_text("\n".join(constraints(case)))
    versions = install(".[all]", "--constraint", folder / "constraints.txt")
    if case == "newest":
        newest = install("tensorflow", "--dry-run", "--no-deps", "--ignore-installed")["tensorflow"]
        if versions["tensorflow"] != newest:
            raise SystemExit(
                f"pip chose TensorFlow {versions['tensorflow']}, not {newest}. Make the ranges in "
                "pyproject.toml agree with that release's own."
            )
    (folder / "work").mkdir()
    run(HERE / "first_use.py", cwd=folder / "work")
    return versions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = "; ".join(f"{name}: {meaning}" for name, meaning in CASES.items())
    parser.add_argument("case", choices=CASES, nargs="?", default="newest", help=cases)
    case, start = parser.parse_args().case, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        versions = check(case, pathlib.Path(folder))
    shown = ", ".join(f"{name} {versions[name]}" for name in ("tensorflow", "numpy", "pyarrow"))
    seconds = time.monotonic() - start
    print(f"Python {platform.python_version()}, {case}: works with {shown} ({seconds:.0f} s)")


if __name__ == "__main__":
    main()
