load("//tools/bazel:python.bzl", "bool_flag", "python_binary", "python_sources", "string_flag")

exports_files(["BUILD"])

python_sources(name = "sources")

# A flag is passed on only if it differs from its default here, which is the program's own.
STRING_FLAGS = {
    "converters": "",
    "example_prefix": "",
    "examples": "",
    "harness_file": "",
    "output_dir": "jaxcross-report",
}

BOOL_FLAGS = {
    "fail_on_caveat": False,
    "fail_on_error": False,
    "write_markdown": True,
}

[string_flag(
    name = name,
    build_setting_default = default,
) for name, default in STRING_FLAGS.items()]

[bool_flag(
    name = name,
    build_setting_default = default,
) for name, default in BOOL_FLAGS.items()]

python_binary(
    name = "main",
    flags = STRING_FLAGS.keys() + BOOL_FLAGS.keys(),
    module = "jaxcross",
    visibility = ["//visibility:public"],
)
