"""Every snippet of the README and the docs, with the tarball and the wheel."""

import json
import os
import re
import shutil
import sys
import wave
from importlib.util import find_spec
from pathlib import Path

import onnx.parser
import pytest
from conftest import LENET, run

CHECKOUT = Path(os.environ["STEPDOWN_CHECKOUT"])
DATA = Path("/usr/share/datasets/fashion-mnist")
SNIPPETS = [
    pytest.param(kind, text, id=f"{page.stem}-{kind}")
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    for kind, text in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
]
# What the snippets take for granted.
PYTHON = """
import numpy, stepdown, torch
batch, targets = numpy.zeros((2, 1, 28, 28), "f4"), [3, 4]
network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
example = torch.zeros(1, 1, 28, 28)
"""
DECODER = """
<ir_version: 10, opset_import: ["": 21]>
g (int64[1, N] input_ids, int64[1, T] attention_mask, float[1, 1, P, 10] "past_key_values.0")
    => (float[1, N, 10] logits, float[1, 1, T, 10] "present.0")
    <int64 size = {10}, float[2] values = {0, 1}, int64[1] axes = {0}> {
  logits = OneHot(input_ids, size, values)
  rows = Unsqueeze(logits, axes)
  "present.0" = Concat<axis = 2>("past_key_values.0", rows)
}
"""
SWISH = """
<ir_version: 10, opset_import: ["": 21, "com.acme": 1]>
g (float[N] x) => (float[N] y) { y = com.acme.Swish<beta = 1.5>(x) }
"""


class Reader:
    """Has a method for each kind of snippet."""

    def __init__(self, tree, folder):
        self.tree = tree
        self.folder = folder
        for name in ("lenet.onnx", "fresh.onnx"):
            shutil.copy(LENET, folder / name)
        onnx.save(onnx.parser.parse_model(SWISH), folder / "swish.onnx")
        apart = {"save_as_external_data": True, "location": "weights.bin"}
        onnx.save(onnx.load(LENET), folder / "split.onnx", **apart)
        shutil.copy(tree / "share/stepdown/examples/classify.c", folder / "app.c")
        for kind in ("images-idx3", "labels-idx1"):  # The smaller set stands in.
            (folder / f"train-{kind}-ubyte.gz").symlink_to(DATA / f"t10k-{kind}-ubyte.gz")

    def shell(self, text, cwd=None):
        variables = {
            "PATH": f"{self.tree}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": self.tree / "lib/pkgconfig",
            "LD_LIBRARY_PATH": self.tree / "lib",
            "HOME": self.folder,
        }
        return run("bash", "-ec", text.replace(" && ", "; "), cwd=cwd or self.folder, **variables)

    def sh(self, text):
        if "chat.py" in text:
            assert self.shell(text).endswith("The capital of France is Paris.\n\n")
            return None
        if "sherpa-onnx-vad" in text:
            return self.voice_detection(text)
        if not text.startswith("tools/dev"):
            return self.shell(text, CHECKOUT if "--install build" in text else None)
        for line in text.splitlines():
            assert line.split("#")[0].strip() in (CHECKOUT / ".ci/run").read_text().splitlines()

    def voice_detection(self, text):
        if not (self.tree / "lib/stepdown-onnxruntime").exists():
            pytest.skip("Built without ONNX Runtime's headers.")
        model = Path(find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
        shutil.copy(model, self.folder)
        with wave.open(str(self.folder / "in.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(bytes(32000))
        log = self.shell(f"exec 2>&1\nexport PREFIX={self.tree} LD_DEBUG=libs\n{text}")
        assert "libstepdown_onednn.so" in log and (self.folder / "out.wav").exists()

    def console(self, text):
        """Numbers may differ, and so may the CPU."""

        def shape(lines):
            return re.sub(r"\d[\d.e-]*\s*", "N ", re.sub(r"CPU  .*", "CPU", lines)).split()

        if "[device.none]" not in run(CHECKOUT / "build/bin/rtinfo"):
            pytest.skip("shown for a machine with the CUDA toolkit and no GPU")
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$).*\n)*)", text, re.M):
            # Without the software driver that the tests install.
            printed = run("bash", "-c", command, cwd=CHECKOUT, VK_ICD_FILENAMES="/nowhere")
            assert shape(printed) == shape(shown)

    def usage(self, text):
        command = " ".join(word for word in text.split()[:2] if not word.startswith("-"))
        if command == "build/gpu-kit/run" and not (CHECKOUT / command).exists():
            pytest.skip("tools/dev gpu-kit has not written the kit")
        known = re.findall(r"--?[a-z-]+", self.shell(f"{command} --help", CHECKOUT))
        assert set(re.findall(r"(?<=[ \[])--?[a-z-]+", text)) <= set(known)

    def python(self, text):
        onnx.save(onnx.parser.parse_model(DECODER), self.folder / "decoder.onnx")
        run(sys.executable, "-c", PYTHON + text, cwd=self.folder)

    def cpp(self, text):
        headers = "#include <dlpack/dlpack.h>\n" if "DLManagedTensor" in text else ""
        if "stepdown::verdicts" in text or "stepdown::report_of" in text:
            headers += "#include <iostream>\n#include <stepdown/report.hpp>\n"
        program = f"{headers}#include <stepdown/stepdown.hpp>\nint main() {{\n{text}}}\n"
        (self.folder / "app.cpp").write_text(text if "int main" in text else program)
        self.shell("c++ -std=c++20 app.cpp $(pkg-config --cflags --libs stepdown); ./a.out")

    def c(self, text):
        (self.folder / "app.c").write_text(text)
        self.shell("cc -std=c99 app.c $(pkg-config --cflags --libs stepdown) -lm; ./a.out")

    def cmake(self, text):
        start = "cmake_minimum_required(VERSION 3.22)\nproject(app C)\nadd_executable(app app.c)\n"
        (self.folder / "CMakeLists.txt").write_text(start + text)
        if "add_subdirectory" in text:  # test_subproject.py builds one.
            (self.folder / "stepdown").symlink_to(CHECKOUT)
            self.shell("cmake -B build")
            return
        self.shell("cmake -B build; cmake --build build; build/app lenet.onnx")

    def json(self, text):
        """A manifest."""
        (self.folder / "acme.plugin.json").write_text(text)
        shutil.copy(
            self.tree / "lib/stepdown/libstepdown_onednn.so", self.folder / "libstepdown_acme.so"
        )
        (self.folder / "bundled").symlink_to(self.tree / "lib/stepdown/bundled")
        backends = json.loads(self.shell("STEPDOWN_PLUGIN_PATH=. rtinfo --json"))["backends"]
        assert [(each["name"], each["usable"]) for each in backends[3:5]] == [
            ("acme", True),
            ("onednn", True),
        ]

    def schema(self, text):
        """Each field is one that some program writes."""
        sources = [*CHECKOUT.glob("tools/**/*.cpp"), *CHECKOUT.glob("core/**/*.cpp")]
        code = "".join(each.read_text() for each in sources)
        assert [key for key in re.findall(r'[{,]\s*("\w+")', text) if key not in code] == []


@pytest.mark.parametrize(("kind", "text"), SNIPPETS)
def test_a_snippet(tree, tmp_path, kind, text):
    getattr(Reader(tree, tmp_path), kind)(text)
