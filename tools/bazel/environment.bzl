"""The Python environment of uv.lock, as the external repository @jaxcross_environment."""

def _run(ctx, command, **options):
    result = ctx.execute(command, timeout = 3600, **options)
    if result.return_code:
        fail("`%s` failed:\n%s" % (" ".join([str(word) for word in command]), result.stderr))

def _find_uv(ctx):
    uv = ctx.which("uv")
    if uv:
        return uv
    python = ctx.which("python3")
    if not python:
        fail("Neither uv nor python3 is on PATH. Install Python 3.11 or later.")
    ctx.report_progress("Installing uv")
    _run(ctx, [python, "-m", "venv", "uv"])
    _run(ctx, ["uv/bin/pip", "install", "uv"])
    return ctx.path("uv/bin/uv")

def _environment_impl(ctx):
    # Reading the files makes Bazel run this rule again when they change.
    for label in (ctx.attr.pyproject, ctx.attr.lock):
        ctx.file(label.name, ctx.read(label), executable = False)
    uv = _find_uv(ctx)
    ctx.report_progress("Installing the packages of uv.lock")

    # For CI. uv lets pyproject.toml overrule its own UV_COMPILE_BYTECODE.
    lazy = ["--no-compile-bytecode"] if ctx.os.environ.get("JAXCROSS_LAZY_BYTECODE") else []
    _run(
        ctx,
        [uv, "sync", "--frozen", "--all-extras", "--no-install-project"] + lazy,
        environment = {"UV_PROJECT_ENVIRONMENT": str(ctx.path("env"))},
    )
    ctx.file("defs.bzl", "PYTHON = %r\n" % str(ctx.path("env/bin/python")))
    ctx.file("BUILD", 'exports_files(["uv.lock", "env/pyvenv.cfg"])\n')

_environment = repository_rule(
    implementation = _environment_impl,
    attrs = {
        "lock": attr.label(mandatory = True),
        "pyproject": attr.label(mandatory = True),
    },
    environ = ["UV_PYTHON"],
)

def jaxcross_environment(pyproject = Label("//:pyproject.toml"), lock = Label("//:uv.lock")):
    """Call this in WORKSPACE.

    Args:
        pyproject: Your own uv project, if your models need packages that jaxcross's lacks.
        lock: Its uv.lock.
    """
    _environment(name = "jaxcross_environment", pyproject = pyproject, lock = lock)
