"""Runs a Python module in the locked environment, with jaxcross importable."""

load("@jaxcross_environment//:defs.bzl", "PYTHON")

_FlagInfo = provider("The words that a build setting adds to a command.", fields = ["words"])

_LAUNCHER = """#!/bin/sh
runfiles="$0.runfiles"
[ -d "$runfiles" ] || runfiles="$RUNFILES_DIR"
PYTHONPATH="$(cd "$runfiles/{workspace}" && pwd)" || exit 1
export PYTHONPATH PYTHONSAFEPATH=1
exec {command} "$@"
"""

# The first use of TF.js installs npm packages, which may go through a proxy or a mirror.
_NETWORK_SETTINGS = [
    "HTTPS_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_REGISTRY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
]

def _quote(word):
    return "'" + word.replace("'", "'\\''") + "'"

def _import_path(file):
    """Places the top-level source folders inside the one import package."""
    path = file.short_path
    if path.startswith("../"):  # jaxcross is an external repository.
        path = path.split("/", 2)[2]
    return path if path.startswith("jaxcross/") else "jaxcross/" + path

def _flag_impl(ctx):
    value = ctx.build_setting_value
    changed = value != ctx.attr.build_setting_default
    return [_FlagInfo(words = ["--%s=%s" % (ctx.label.name, value)] if changed else [])]

string_flag = rule(_flag_impl, build_setting = config.string(flag = True))
bool_flag = rule(_flag_impl, build_setting = config.bool(flag = True))

def _launcher_impl(ctx):
    command = [PYTHON, "-m", ctx.attr.module]
    command += [ctx.expand_location(word, ctx.attr.data) for word in ctx.attr.words]
    command += [word for flag in ctx.attr.flags for word in flag[_FlagInfo].words]
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(launcher, _LAUNCHER.format(
        workspace = ctx.workspace_name,
        command = " ".join([_quote(word) for word in command]),
    ), is_executable = True)
    runfiles = ctx.runfiles(
        ctx.files.data + ctx.files._environment,
        symlinks = {_import_path(file): file for file in ctx.files._library},
    )
    return [
        DefaultInfo(executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(inherited_environment = _NETWORK_SETTINGS),
    ]

_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "flags": attr.label_list(providers = [_FlagInfo]),
    "module": attr.string(mandatory = True),
    "words": attr.string_list(doc = "As `args`, but each stays one word, spaces and all."),
    # Invalidates cached test results when the environment changes.
    "_environment": attr.label_list(
        allow_files = True,
        default = ["@jaxcross_environment//:uv.lock", "@jaxcross_environment//:env/pyvenv.cfg"],
    ),
    "_library": attr.label(default = "//:library"),
}

python_binary = rule(_launcher_impl, attrs = _ATTRS, executable = True)
python_test = rule(_launcher_impl, attrs = _ATTRS, test = True)

def python_sources(name):
    """All the files of one of the source folders."""
    native.filegroup(
        name = name,
        srcs = native.glob(["**"], exclude = ["BUILD", "**/__pycache__/**"]),
        visibility = ["//visibility:public"],
    )
