workspace(name = "jaxcross")

load("//tools/bazel:environment.bzl", "jaxcross_environment")

jaxcross_environment()
