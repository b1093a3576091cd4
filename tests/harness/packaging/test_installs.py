"""Python and C++ packages, installed and used in a clean environment from their READMEs alone."""

import os
import shutil
import sys

import pytest

from jaxcross.converters.runtimes.hosts import gpu_delegate
from jaxcross.converters.runtimes.hosts.environment import litert_release
from tests.harness.packaging.samples import blocks, package, shell
from tests.support import write

pytestmark = pytest.mark.slow

MISUSE = """
#include <thread>

int main() {
  from_readme();
  log_onnx::Session session;
  const auto refused = [](auto call) {
    try {
      call();
    } catch (const std::exception& error) {
      std::cout << error.what() << "\\n";
    }
  };
  std::thread other([&] { for (int n = 0; n < 4; ++n) session.feed({{1}, {2}}); });
  for (int n = 0; n < 4; ++n) session.feed({{1}, {2}});
  other.join();
  refused([&] { session.feed({{1}, {2}}); });
  refused([&] { session.feed({{2}, {2}}); });
  refused([&] { session.feed({{1, 1}, {2}}); });
  refused([] { log_onnx::Session({"gone"}); });
  refused([] { log_onnx::Session({"", "Abacus"}); });
  std::cout << "seen " << session.count().data.at(0) << "\\n";
}
"""


def test_a_python_package_of_an_old_runtime(tmp_path):
    flags = "--name=my.vision", "--version=1.2.0-rc.1", "--license=MIT", "--license_file=models.py"
    (folder,) = package(
        tmp_path, "vision", "litert@2.14.0", *flags, "--extra_file=models.py"
    ).values()
    assert "It was checked on Python 3." in (folder / "README.md").read_text()
    python = litert_release("2.14.0").python()
    shell(f"'{sys.executable}' -m uv venv --quiet --seed --python '{python}' env", tmp_path)
    env = {k: x for k, x in os.environ.items() if k != "PYTHONPATH"} | {"PIP_NO_COMPILE": "0"}
    (commands,), (snippet,) = blocks(folder, "sh"), blocks(folder, "python")
    shell(f". ../../env/bin/activate\n{commands}", folder, env=env)
    shutil.rmtree(folder)
    write(tmp_path / "app.py", snippet, "import my_vision; print(*my_vision.FILES.iterdir())")
    printed = shell("env/bin/python app.py", tmp_path, env=env)
    assert printed.startswith("[[")
    assert printed.endswith("site-packages/my_vision/files/models.py\n")


@pytest.mark.skipif(not gpu_delegate.chromium(), reason="Chromium's SwiftShader is the GPU.")
def test_a_package_of_the_gpu_delegate_runs_on_a_gpu_unless_told_otherwise(tmp_path):
    (folder,) = package(tmp_path, "vision", "litert@gpu").values()
    driver = gpu_delegate._swiftshader()
    env = os.environ | {"LD_LIBRARY_PATH": str(driver)}
    env["VK_DRIVER_FILES"] = env["VK_ICD_FILENAMES"] = str(driver / gpu_delegate._DRIVER)
    for options, is_on_gpu in (("", True), ("delegate=cpu threads=2", False)):
        said = shell(f"'{sys.executable}' test_replay.py {options} 2>&1", folder, env=env)
        assert "Ran 1 test" in said
        assert ("Selected adapter" in said) == is_on_gpu


@pytest.fixture
def onnxruntime_cpp(tmp_path):
    """The folder in ONNXRUNTIME, or else conda-forge's build."""
    if given := os.environ.get("ONNXRUNTIME"):
        return given
    if not shutil.which("micromamba"):
        pytest.skip("Set ONNXRUNTIME to ONNX Runtime's C++ package, or install micromamba.")
    shell("micromamba create -qy -p ./runtime -c conda-forge 'onnxruntime-cpp=*=*cpu'", tmp_path)
    return str(tmp_path / "runtime")


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not on the PATH.")
def test_a_cpp_package(onnxruntime_cpp, tmp_path):
    (folder,) = package(tmp_path, "log", "onnx", "--language=cpp").values()
    env = os.environ | {"ONNXRUNTIME": onnxruntime_cpp}
    (commands,), (lists,), (program,) = (blocks(folder, x) for x in ("sh", "cmake", "cpp"))
    shutil.copytree(folder, tmp_path / "app/log_onnx")
    assert "100% tests passed" in shell(commands, folder, env=env)
    for content, fault in ((b"\0\0\0\x7f", "not JAX's"), (b"", "is missing or cut short")):
        (folder / "trials/1-output_0.bin").write_bytes(content)
        assert fault in shell("! ctest --test-dir build --output-on-failure", folder)

    write(tmp_path / "app/CMakeLists.txt", lists)
    write(tmp_path / "app/main.cpp", program.replace("int main", "void from_readme"), MISUSE)
    printed = shell(commands.partition("ctest")[0] + "build/app", tmp_path / "app", env=env)
    for line in (
        "\nsum: ",
        "past the end of a cache of 8",
        "tokens has the shape (2), and 1 values.",
        "tokens has the shape (1, 1). It must be (t).",
        "There is no gone/",
        "no execution provider Abacus",
        "seen 8",
    ):
        assert line in printed
