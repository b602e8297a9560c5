"""Models on the CPU, through the commands and the library."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from conftest import BUILD, DEMO, FAKES, ROOT, assert_reason
from onnx import helper, numpy_helper
from PIL import ExifTags, Image


def test_the_demo(wine):
    assert re.search(r"onednn +usable .* oneDNN 3\.", wine.run("rtinfo"))
    assert_reason(wine.backends()["cudnn"], "device.none")
    assert wine.backends()["onednn"]["probe"]["cached"]
    assert wine.classify() == {"onednn:0"}
    assert wine.errors == ""
    assert wine.classify("--option", "onednn.kernels=library") == {"onednn:0"}
    assert wine.classify("--backends", "simd") == {"simd:0"}
    assert wine.classify("--isolate") == {"onednn:0"}
    assert wine.workers_left() == 0


def test_names_in_any_script(wine, tmp_path):
    model = shutil.copy(DEMO / "lenet.onnx", tmp_path / "модель 模型.onnx")
    picture = shutil.copy(DEMO / "boot.png", tmp_path / "μπότα 👢.png")
    cache = tmp_path / "кэш"
    wine.run(
        "stepdown", "run", model, "-i", picture, "-o", tmp_path / "結果", STEPDOWN_CACHE_DIR=cache
    )
    expected = np.load(DEMO / "boot-expected.npy")
    np.testing.assert_allclose(np.load(tmp_path / "結果/probabilities.npy"), expected, atol=1e-5)
    assert any(cache.iterdir())
    (tmp_path / "вход").mkdir()
    shutil.copy(picture, tmp_path / "вход/図.png")
    places = ("-i", tmp_path / "вход", "-o", tmp_path / "выход", "--trace", tmp_path / "след")
    wine.run("stepdown", "run", model, *places)
    assert (tmp_path / "выход/図/probabilities.npy").exists() and (tmp_path / "след").exists()
    wine.run("rtinfo", "--model", model)
    wine.run("stepdown", "verify", model)
    wine.run("stepdown", "bench", model, "--seconds", 0.01)
    wine.run("stepdown", "new-plugin", "acme", tmp_path / "плагин")
    assert "Программы" in (tmp_path / "плагин/CMakeLists.txt").read_text()
    wine.run("stepdown", "run", tmp_path / "нет.onnx", "-i", picture, status=1)
    assert "нет.onnx" in wine.errors


@pytest.mark.parametrize("plugin", ["onednn", "template"])
def test_plugins_keep_the_abis_rules(wine, plugin):
    file = (
        wine.bin / "stepdown/libstepdown_onednn.dll"
        if plugin == "onednn"
        else FAKES / "libtemplate.dll"
    )
    result = json.loads(wine.run("stepdown", "check-plugin", file, "--json"))
    assert [each["passed"] for each in result["checks"]] == [True] * 13


def test_a_host_in_c(wine, tmp_path):
    shutil.copy(BUILD / "tests/c_host.exe", wine.bin)
    shutil.copy(FAKES / "libplain.dll", tmp_path)
    wine.run("c_host", DEMO / "lenet.onnx", tmp_path)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])  # Our kernels, and oneDNN's.
def test_sessions_with_unlike_threads_run_at_once(wine, tmp_path, op):
    weight = np.random.default_rng(1).uniform(-1, 1, (16, 16, 3, 3)).astype("f4")
    nodes = [helper.make_node(op, ["x", "w"], ["h"]), helper.make_node("Softmax", ["h"], ["y"])]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 16, 32, 32])
    y = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m")
    shutil.copy(BUILD / "tests/threads_host.exe", wine.bin)
    assert wine.run("threads_host", tmp_path / "m") == "0 wrong\n"


@pytest.mark.parametrize("model", ["convolutional", "encoder"])
def test_other_models_agree_with_reference(wine, model):
    file = ROOT / f"tests/training/{model}.onnx"
    result = json.loads(wine.run("stepdown", "verify", file, "--backends", "onednn", "--json"))
    assert [each["agrees"] for each in result["results"]] == [True]


def test_a_turned_photo_and_an_npz_are_read(wine, tmp_path):
    def scores(file):
        result = json.loads(wine.run("stepdown", "run", DEMO / "lenet.onnx", "-i", file, "--json"))
        return result["outputs"][0]["values"]

    boot = Image.open(DEMO / "boot.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    boot.rotate(90).save(tmp_path / "turned.png", exif=exif)
    np.savez_compressed(tmp_path / "boot.npz", np.float32(boot)[None, None] / 255)
    expected = np.load(DEMO / "boot-expected.npy")[0]
    for file in tmp_path / "turned.png", f"{tmp_path / 'boot.npz'}:arr_0":
        np.testing.assert_allclose(scores(file), expected, atol=1e-5)


def test_training_learns_and_resumes(wine, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(1).random((32, 1, 28, 28), "f4"))
    np.save(tmp_path / "y.npy", np.full(32, 3))
    command = [
        "train",
        DEMO / "lenet.onnx",
        "-i",
        tmp_path / "x.npy",
        "--targets",
        tmp_path / "y.npy",
    ]
    command += ["-o", tmp_path / "обучен.onnx", "--batch", 8, "--resume", "--json", "--epochs"]
    first, second = (json.loads(wine.run("stepdown", *command, n))["epochs"] for n in (2, 4))
    assert [each["epoch"] for each in first + second] == [1, 2, 3, 4]
    assert second[-1]["train"]["loss"] < first[0]["train"]["loss"] / 10
    onnx.checker.check_model(tmp_path / "обучен.onnx")
