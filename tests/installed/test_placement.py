"""An outsider's plugin with memory of its own and few ops, and an app that says why no GPU."""

import json
import re
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HERE, LENET, model_of, run, simulated
from onnx import TensorProto, helper

LAYERS, TOKENS, WIDTH, HEADS = 2, 32, 768, 12
TENSOR_BYTES = TOKENS * WIDTH * 4


def compile_against(tree, source, *flags):
    found = run("pkg-config", "--cflags", "stepdown", PKG_CONFIG_PATH=tree / "lib/pkgconfig")
    warnings = ["-Wall", "-Wextra", "-Werror"]
    run("c++", "-std=c++20", *warnings, *shlex.split(found), HERE / source, *flags)


@pytest.fixture(scope="module")
def with_plugin(tree, tmp_path_factory):
    """Runs one of the tarball's programs."""
    folder = tmp_path_factory.mktemp("partial")
    plugin = folder / "libstepdown_partial.so"
    compile_against(tree, "partial_plugin.cpp", "-O1", "-shared", "-fPIC", "-o", plugin)
    return lambda name, *words: run(tree / "bin" / name, *words, STEPDOWN_PLUGIN_PATH=folder)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """BERT's layers as exporters write them, but for the biases and with a narrower middle."""
    random = np.random.default_rng(0)
    nodes = []
    weights = {
        "heads": np.array([1, TOKENS, HEADS, -1]),
        "joined": np.array([1, TOKENS, WIDTH]),
        "scale": np.array(0.125, "f4"),
        "ones": np.ones(WIDTH, "f4"),
    }

    def node(op, *inputs, **attributes):
        name = f"{op}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def dense(x):
        name = f"w{len(weights)}"
        weights[name] = random.standard_normal((WIDTH, WIDTH), "f4") / 32
        return node("MatMul", x, name)

    def heads(x, order):
        return node("Transpose", node("Reshape", dense(x), "heads"), perm=order)

    x = "x"
    for _ in range(LAYERS):
        scores = node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = node("Softmax", node("Mul", scores, "scale"))
        mixed = node("Transpose", node("MatMul", shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = node("Add", dense(node("Reshape", mixed, "joined")), x)
        x = node("LayerNormalization", x, "ones")
        x = node("LayerNormalization", node("Add", dense(node("Relu", dense(x))), x), "ones")
    model = model_of(nodes, [("x", TensorProto.FLOAT, [1, TOKENS, WIDTH])], weights.items())
    model.ir_version = 10
    path = tmp_path_factory.mktemp("encoder") / "encoder.onnx"
    onnx.save(model, path)
    return path


def test_attention_stays_whole_and_the_dense_layers_go_to_the_device(
    with_plugin, encoder, tmp_path
):
    x = np.random.default_rng(1).standard_normal((1, TOKENS, WIDTH), "f4")
    np.save(tmp_path / "x.npy", x)
    flags = ["-i", tmp_path / "x.npy", "--trace", tmp_path / "trace.json", "--json"]
    result = json.loads(with_plugin("stepdown", "run", encoder, *flags))
    (expected,) = onnxruntime.InferenceSession(encoder).run(None, {"x": x})
    np.testing.assert_allclose(result["outputs"][0]["values"], expected.ravel(), atol=1e-4)

    # In each layer: one up and three down around Q, K and V, and one each way around the other two.
    report = result["report"]
    assert report["copies"]["count"] == 8 * LAYERS
    assert report["copies"]["bytes"] == 8 * LAYERS * TENSOR_BYTES
    assert {"backend": "partial:0", "count": 3 * LAYERS} in report["subgraphs"]
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("copy to the") for event in trace) == 8 * LAYERS

    # Alone with `reference`, it gets attention's products too, and nothing is weighed.
    alone = with_plugin("rtinfo", "--model", encoder, "--backends", "partial", "--json")
    assert json.loads(alone)["report"]["copies"]["count"] == 14 * LAYERS


def test_rtinfo_shows_the_copies_and_what_to_write_next(with_plugin, encoder):
    shown = with_plugin("rtinfo", "--model", encoder)
    assert f"{3 * LAYERS} subgraphs on partial:0; {8 * LAYERS} copies a run, of 1.5 MiB." in shown
    assert re.search(rf" {3 * LAYERS} down +576.0 KiB  MatMul on partial:0 -> Transpose", shown)
    assert "[placement.copies_cost_more]" in shown
    declined = shown.split("partial:0 declines")[1]
    for line in (f"{4 * LAYERS} Transpose", f"{2 * LAYERS} LayerNorm", "2 Softmax in Attention"):
        assert re.search(rf" {line} +found another op", declined)

    # The next op is written.
    more = with_plugin("rtinfo", "--model", encoder, "--option", "partial.ops=MatMul+Add+Transpose")
    assert "Transpose  " not in more.split("partial:0 declines")[1]


def test_bench_times_the_chain(with_plugin, encoder):
    flags = ["--seconds", 0, "--chain-only", "--json"]
    chain = json.loads(with_plugin("stepdown", "bench", encoder, *flags))["chain"]
    assert chain["backend"] == "partial:0"
    assert set(chain["nodes"]) == {"partial:0", "onednn:0"}
    assert chain["copies"]["count"] == 8 * LAYERS
    assert chain["median_ms"] > 0


def test_rtinfo_plans_what_follows_a_table_that_stays_in_its_file(tree, tmp_path):
    nodes = [helper.make_node("Gather", ["table", "ids"], ["rows"])]
    nodes.append(helper.make_node("Tanh", ["rows"], ["y"]))
    model = model_of(nodes, [("ids", TensorProto.INT64, [1, 8])])
    table = model.graph.initializer.add(name="table", data_type=1, dims=[1 << 22, 64])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    with (tmp_path / "table").open("wb") as file:
        file.truncate(1 << 30)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert "1 node: 1 Tanh" in run(tree / "bin/rtinfo", "--model", tmp_path / "m.onnx")


@pytest.fixture(scope="module")
def app(tree, tmp_path_factory):
    path = tmp_path_factory.mktemp("app") / "app"
    linking = [f"-L{tree}/lib", "-lstepdown", f"-Wl,-rpath,{tree}/lib"]
    compile_against(tree, "why_no_gpu.cpp", "-o", path, *linking)
    return path


@pytest.mark.parametrize(
    ("machine", "code", "remedy"),
    [("stub_first", "driver.stub", "stubs off"), ("driver_crashes", "probe.crashed", "river")],
)
def test_an_app_says_why_no_gpu(app, machine, code, remedy):
    rows = [line.split("|") for line in run(*simulated(machine), app, LENET).splitlines()]
    assert rows[0][:3] == ["no gpu", "cudnn", code]
    assert remedy in rows[0][3]
    assert ["step down", "cudnn", code, "onednn:0"] in rows
    assert rows[-1] == ["runs on", "onednn:0", "0"]


def test_an_app_has_nothing_to_say_of_a_working_gpu(app):
    assert run(*simulated("healthy"), app, LENET) == "runs on|cudnn:0|2\n"
