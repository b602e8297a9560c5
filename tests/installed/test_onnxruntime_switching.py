"""The ways of switching an app from ONNX Runtime to stepdown.onnxruntime."""

import importlib.metadata
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime as real
import pytest
from conftest import LENET, run

import stepdown.onnxruntime as ours

APP = f"""
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
from pathlib import Path

def check():
    assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
    version = importlib.metadata.version("onnxruntime")
    import numpy, onnxruntime, stepdown.onnxruntime
    from onnxruntime.capi._pybind_state import Fail
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    assert version == onnxruntime.__version__
    assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
    assert InferenceSession is onnxruntime.InferenceSession is stepdown.onnxruntime.InferenceSession
    assert Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
    assert importlib.util.find_spec("onnxruntime.quantization") is None
    for line in "import onnxruntime.quantization", "from onnxruntime.transformers import optimizer":
        try:
            exec(line)
        except ImportError as error:
            assert "Stepdown stands in for ONNX Runtime" in str(error), error
        else:
            raise AssertionError(line)
    session = onnxruntime.InferenceSession({str(LENET)!r})
    (scores,) = session.run(None, {{"image": numpy.ones((1, 1, 28, 28), "f4")}})
    assert "onnxruntime" not in Path("/proc/self/maps").read_text()
    return int(scores.argmax())

if __name__ == "__main__":
    if "install" in sys.argv:
        import stepdown.onnxruntime
        stepdown.onnxruntime.install()
        stepdown.onnxruntime.install()
    else:
        subprocess.run([sys.executable, "-c", "import app; app.check()"], check=True)
    print(check())
    for method in "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(check))
"""


def environment_with(folder, *packages):
    """A Python that has only these packages of ours."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/*/site-packages")
    for package in packages:
        home = importlib.metadata.distribution(package).locate_file("")
        for each in (home / package, home / f"{package}.libs"):
            if each.exists():
                (site / each.name).symlink_to(each)
    return folder / "bin/python"


@pytest.mark.parametrize("way", [["app.py", "install"], ["-m", "stepdown.onnxruntime", "app.py"]])
@pytest.mark.parametrize("has_the_real_one", [False, True])
def test_switching_reaches_children_and_never_loads_the_real_one(tmp_path, way, has_the_real_one):
    python = sys.executable
    if not has_the_real_one:
        python = environment_with(tmp_path / "venv", "numpy", "stepdown")
    run(python, "-c", "import onnxruntime", status=0 if has_the_real_one else 1)
    (tmp_path / "app.py").write_text(APP)
    (scores,) = real.InferenceSession(LENET).run(None, {"image": np.ones((1, 1, 28, 28), "f4")})
    assert run(python, *way, cwd=tmp_path).split() == [str(scores.argmax())] * 3


def test_importing_switches_nothing_and_install_refuses_once_it_is_too_late():
    assert "stepdown" not in real.get_build_info().lower()
    with pytest.raises(RuntimeError, match="already loaded"):
        ours.install()
    assert "Stepdown" not in importlib.metadata.metadata("onnxruntime")["Summary"]


def test_a_child_in_an_environment_without_stepdown_keeps_its_own_runtime(tmp_path):
    python = environment_with(tmp_path / "venv", "numpy", "onnxruntime")
    child = [str(python), "-c", "import onnxruntime; print(onnxruntime.get_build_info())"]
    start = f"import subprocess; subprocess.run({child}, check=True)"
    printed = run(sys.executable, "-m", "stepdown.onnxruntime", "-c", start)
    assert printed.strip() == real.get_build_info()


SHOW = """
import atexit, pickle, sys
def mine(): pass
atexit.register(lambda: print(len(pickle.dumps(mine))))
print(sys.argv, sys.path[0], __name__, __package__, globals().get("__file__"))
print(__spec__ and __spec__.name, type(__builtins__))
sys.exit(3)
"""


@pytest.mark.parametrize(
    "start",
    [["tool/show.py"], ["tool"], ["tool.zip"], ["-m", "tool.show"], ["-m", "tool"], ["-c", SHOW]],
    ids=["script", "folder", "zip", "module", "package", "code"],
)
def test_the_launcher_starts_an_app_as_python_does(tmp_path, start):
    (tmp_path / "tool").mkdir()
    for name in ("show.py", "__main__.py"):
        (tmp_path / "tool" / name).write_text(SHOW)
    with zipfile.ZipFile(tmp_path / "tool.zip", "w") as archive:
        archive.writestr("__main__.py", SHOW)
    direct, launched = (
        run(sys.executable, *launcher, *start, "-m", "two words", cwd=tmp_path, status=3)
        for launcher in ([], ["-m", "stepdown.onnxruntime"])
    )
    assert launched == direct


@pytest.mark.parametrize(
    ("start", "says"),
    [
        ([], "usage:"),
        (["-m"], "usage:"),
        (["absent.py"], "'absent.py' can't be opened"),
        (["-m", "absent.tool"], "no module absent.tool"),
        (["."], "has no __main__.py"),
        (["/bin/true"], "is no Python script"),
        (["-u", "app.py"], "such as -u, go before"),
    ],
)
def test_the_launcher_explains_a_bad_command(tmp_path, start, says):
    command = [sys.executable, "-m", "stepdown.onnxruntime", *start]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_a_switched_app_hears_why_a_name_is_missing():
    code = "import onnxruntime as ort; assert not hasattr(ort, 'LoraAdapter'); ort.LoraAdapter"
    command = [sys.executable, "-m", "stepdown.onnxruntime", "-c", code]
    last_line = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line.startswith("AttributeError: Stepdown stands in")
    assert "onnxruntime.LoraAdapter" in last_line
