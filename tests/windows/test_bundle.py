"""An app that is cross-built against the zip, with stepdown_bundle()."""

import shutil
import subprocess

from conftest import DEMO, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(app C)
find_package(stepdown REQUIRED)
add_executable(app classify.c)
target_link_libraries(app PRIVATE stepdown::c)
stepdown_bundle(app PLUGINS onednn simd)
install(TARGETS app DESTINATION bin)
"""


def test_a_bundled_app_has_its_backends(wine, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    shutil.copy(ROOT / "sdk/examples/classify.c", tmp_path)
    toolchain = ("--toolchain", ROOT / "cmake/mingw.cmake")
    for arguments in (
        ("-B", "build", *toolchain, f"-DCMAKE_PREFIX_PATH={wine.bin.parent}"),
        ("--build", "build"),
        ("--install", "build", "--prefix", "installed"),
    ):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)

    for folder in (tmp_path / "build", tmp_path / "installed/bin"):
        command = ("wine", folder / "app.exe", DEMO / "lenet.onnx")
        printed = wine.call(*command, STEPDOWN_BACKENDS="onednn", STEPDOWN_ISOLATE="on")
        scores = [float(line.split()[1]) for line in printed.splitlines()]
        assert len(scores) == 10 and abs(sum(scores) - 1) < 1e-3
        assert wine.errors == ""
        assert (folder / "stepdown/licences/onednn/LICENSE").exists()
        assert not (folder / "stepdown/libstepdown_cudnn.dll").exists()

    shutil.rmtree(folder / "stepdown")
    wine.call(*command)
    assert "[plugin.missing]" in wine.errors
