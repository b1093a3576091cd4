"""A test target that checks a team's own models."""

load(":python.bzl", "python_test")

def jaxcross_test(name, harness_file, baseline = None, converters = [], flags = [], data = [], **kwargs):
    """Runs jaxcross on a harness file. Each cell is a test case, and the report is an output.

    Args:
        name: The target's name.
        harness_file: The Python file that registers the examples.
        baseline: The expected failures. Without one, every cell must pass.
        converters: The columns. Without them, the default ones.
        flags: Further flags of `jaxcross run`. They may use $(rootpath ...) on `data`.
        data: The modules that the harness file imports, checkpoints and other files.
        **kwargs: The attributes of any test, such as `size` and `tags`.
    """
    words = ["run", "--nocache", "--harness_file=$(rootpath %s)" % harness_file]
    words.append("--baseline=$(rootpath %s)" % baseline if baseline else "--fail_on_error")
    if converters:
        words.append("--converters=" + ",".join(converters))
    python_test(
        name = name,
        module = "jaxcross",
        words = words + flags,
        data = [harness_file] + ([baseline] if baseline else []) + data,
        **kwargs
    )
