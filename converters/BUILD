load("//tools/bazel:python.bzl", "python_sources")

python_sources(name = "sources")
