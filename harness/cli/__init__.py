"""The commands. Each module has `define_flags` and `main`, and its docstring is its help."""

# Name: (module, one line for the overview). Modules are imported only when their command runs.
COMMANDS = {
    "run": ("run", "Convert, run and compare the selected cells, and write the report."),
    "list": ("listing", "Show the examples and converters, or a checkpoint's steps."),
    "doctor": ("doctor", "Show each back end's version, or why it is missing."),
    "report": ("report", "Render a results.json again, or merge those of several shards."),
    "diff": ("diff", "Show what broke, what was mended and what drifted between two runs."),
    "explain": ("explain", "Find the operation and the line at fault in each cell that fails."),
    "export": ("export", "Write one row as an ONNX, LiteRT, TF.js or TensorFlow model, checked."),
    "search": ("search", "Find the recipe of the smallest file that keeps one row's metric."),
    "package": ("package", "Write a stand-alone package for each selected cell that passes."),
}
DEFAULT_COMMAND = "run"
