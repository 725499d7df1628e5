load("@rules_python//python:defs.bzl", "py_library", "py_test")

py_library(
    name = "tff_clientdata",
    srcs = glob(["tff_clientdata/**/*.py"]),
    data = [
        "tff_clientdata/__init__.pyi",
        "tff_clientdata/py.typed",
    ],
    imports = ["."],
    visibility = ["//visibility:public"],
)

# The library's own suites. Those that install the package, start a cluster or need TensorFlow
# Federated run through the Makefile.
[
    py_test(
        name = suite + "_test",
        size = "large",
        srcs = glob([
            "benchmarks/**/*.py",
            "tests/**/*.py",
        ]),
        args = ["tests/" + suite],
        data = ["pyproject.toml"] + glob(["tests/store/format_*/**"]),
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        deps = [":tff_clientdata"],
    )
    for suite in [
        "clientdata",
        "contract",
        "partition",
        "protos",
        "rounds",
        "store",
    ]
]
