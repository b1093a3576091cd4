"""Models to package, and what a user does with a package's README."""

import re
import subprocess

from tests.support import jaxcross, write

MODELS = """
    import jax
    import numpy as np

    import jaxcross

    def classify(weights, image, options):
        logits = image.reshape(len(image), -1) @ weights * options["gain"]
        return {"logits": logits, "mean": image.mean((0, 1, 2))}

    @jaxcross.example("vision")
    def vision():
        rng = np.random.default_rng(0)
        weights, images = rng.normal(size=(192, 32)).astype("f"), rng.random((2, 8, 8, 3), "f")
        return jaxcross.ModelHarness(classify, weights, [images, {"gain": np.float32(2)}])

    def feed(table, state, tokens):
        rows = jax.lax.dynamic_update_slice_in_dim(state["rows"], table[tokens], state["seen"], 0)
        return {"rows": rows, "seen": state["seen"] + tokens.shape[0]}, {"sum": rows.sum()}

    def log_harness(**more):
        entries = {
            "feed": jaxcross.EntryPoint(feed, [np.int32([3, 4])], ["(t,)"], ["t <= 8"]),
            "count": jaxcross.EntryPoint(lambda _, state: (state, state["seen"])),
        }
        state = {"rows": np.zeros(8, "f"), "seen": np.int32(0)}
        return jaxcross.StatefulHarness(np.arange(20, dtype="f"), state, entries, **more)

    def overrun(model, rng):
        for _ in range(5):
            model.feed(rng.integers(20, size=2))

    jaxcross.example("log")(lambda: log_harness())
    jaxcross.example("overrun")(lambda: log_harness(scenario=overrun))
"""


def package(folder, example, columns, *flags, models=MODELS):
    """Packages one example, and returns each column's folder."""
    given = [f"--harness_file={write(folder / 'models.py', models)}", f"--examples={example}"]
    given += [f"--converters={columns}", "--trials=1", "--jobs=1"]
    done = jaxcross("package", *given, *flags, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    found = re.findall(r"^Packaged .* with (\S+): (.*)$", done.stdout, re.MULTILINE)
    return {column: folder / place for column, place in found}


def blocks(package, language):
    """The code blocks of a package's README that are in one language."""
    return re.findall(rf"```{language}\n(.*?)```", (package / "README.md").read_text(), re.DOTALL)


def shell(script, folder, **options):
    """Runs a shell script, which must succeed, and returns what it printed."""
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
