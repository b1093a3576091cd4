package(default_visibility = ["//visibility:public"])

exports_files([
    "pyproject.toml",
    "uv.lock",
])

# The import package. The launcher places the four source folders inside it.
filegroup(
    name = "library",
    srcs = glob(["jaxcross/*.py"]) + [
        "//converters:sources",
        "//harness:sources",
        "//reports:sources",
        "//templates:sources",
    ],
)

# What the tests read besides the library.
filegroup(
    name = "project_files",
    srcs = glob(
        [
            "benchmarks/**",
            "docs/**",
            "examples/**",
        ],
        exclude = ["**/__pycache__/**"],
    ) + [
        ".bazelrc",
        "README.md",
        "pyproject.toml",
        "//examples/ci:files",
        "//harness:BUILD",
    ],
)
