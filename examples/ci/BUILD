load("//tools/bazel:jaxcross_test.bzl", "jaxcross_test")

jaxcross_test(
    name = "models_test",
    baseline = "baseline.toml",
    converters = [
        "litert",
        "onnx",
    ],
    harness_file = "models.py",
)

filegroup(
    name = "files",
    srcs = glob(["*"]),
    visibility = ["//:__pkg__"],
)
