"""The start of a harness file, for tests of the matrix to which conversion itself is no concern."""

from tests.harness import planted

# `Direct` runs the model op by op, so a worker compiles each op once and not each cell's program.
HEADER = (
    planted.HEADER
    + """
class Direct(Exported):
    def convert(self, program, artifact_dir):
        self.name, self.fn = program.name, program.fn
        (artifact_dir / "model.bin").write_text(program.name)

    def load(self, artifact_dir):
        return lambda inputs: self.alter([np.asarray(y) for y in self.fn(*inputs)], inputs)
"""
)
