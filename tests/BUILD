load("//tools/bazel:python.bzl", "python_test")

TESTS = glob(["**/test_*.py"])

SUPPORT = glob(
    ["**"],
    exclude = [
        "BUILD",
        "**/__pycache__/**",
    ],
)

# One target for each file: tests/harness/test_main.py is //tests:harness/test_main.
[python_test(
    name = test.removesuffix(".py"),
    size = "medium",
    timeout = "long",
    args = [
        "tests/" + test,
        "-p",
        "no:cacheprovider",
    ],
    data = SUPPORT + ["//:project_files"],
    module = "pytest",
) for test in TESTS]
