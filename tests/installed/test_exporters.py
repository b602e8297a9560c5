"""What exporters write besides plain ops, and what a caller can ask of such files."""

import json
import threading

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from conftest import run
from onnx import helper, numpy_helper

import stepdown

X = np.float32([[1, -2, 3], [4, 5, -6]])


def parsed(text, opset=18, ir=10, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def shifted():
    return parsed("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }", w=np.float32([1, 2, 3]))


def assert_like_onnxruntime(model, **inputs):
    contents = model.SerializeToString()
    wanted = onnxruntime.InferenceSession(contents).run(None, inputs)
    for ours, theirs in zip(stepdown.Session(contents).run(inputs).values(), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)


def sparse(name, indices):
    values = numpy_helper.from_array(np.float32([5, 6]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = parsed("(float[2,3] x) => (float[2,3] y) { sum = Add(x, w) y = Mul(sum, c) }")
    model.graph.sparse_initializer.append(sparse("w", indices))
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["c"], sparse_value=sparse("c", indices))
    )
    assert_like_onnxruntime(model, x=X)


@pytest.mark.parametrize("indices", [[1, 6], [[0, 1], [0, 3]], [-1, 2], [1]])
def test_a_sparse_weight_with_wrong_indices_is_refused(indices):
    model = parsed("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    model.graph.sparse_initializer.append(sparse("w", indices))
    with pytest.raises(stepdown.Error, match="Sparse tensor 'w'"):
        stepdown.Session(model.SerializeToString())


@pytest.mark.parametrize("name", ["w", ""])
def test_an_initializer_that_is_repeated_or_has_no_name(name):
    model = shifted()
    model.graph.initializer.append(numpy_helper.from_array(np.float32([7, 8, 9]), name))
    assert_like_onnxruntime(model, x=X)


def test_bodies_of_ir_3_list_their_initializers_as_inputs():
    model = parsed(
        """(int64 n, bool go, float[2,3] x) => (float[2,3] y) {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3] v, float[3] step)
            => (bool d, float[2,3] w) { d = Identity(c) w = Add(v, step) }> }""",
        opset=8,
        ir=3,
    )
    body = model.graph.node[0].attribute[0].g
    body.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "step"))
    assert_like_onnxruntime(model, n=np.array(3), go=np.array(True), x=X)


def test_a_loop_of_no_trips_keeps_the_shape_of_its_rows():
    model = parsed("""(int64 n, float[2,3] x) => (float[?,3] y) {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[] row) {
            d = Identity(c) row = Gather(x, i) }> }""")
    assert_like_onnxruntime(model, n=np.array(0), x=X)


@pytest.mark.parametrize("row", ["weight", "drawn"])
def test_a_loop_of_no_trips_knows_the_shape_of_a_weight_and_of_a_random_row(row):
    model = parsed(f"""(int64 n) => (float[?,3] y) {{
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[] {row})
            <float[3] weight = {{1, 2, 3}}>
            {{ d = Identity(c) drawn = RandomUniformLike(weight) }}> }}""")
    assert stepdown.Session(model.SerializeToString()).run({"n": np.array(0)})["y"].shape == (0, 3)


def test_a_scan_of_no_steps_makes_no_step():
    model = parsed("""(float[?,?] x) => (float[?,?] y) {
        y = Scan<num_scan_inputs = 1, body = b (float[] a) => (float[] c) { c = Neg(a) }>(x) }""")
    x = np.zeros((0, 1 << 36), np.float32)
    assert stepdown.Session(model.SerializeToString()).run({"x": x})["y"].shape == x.shape


def with_contributed_ops(text, **weights):
    model = parsed(text, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_a_quantised_softmax_needs_no_zero_point_for_its_input():
    model = with_contributed_ops(
        """(uint8[2,3] x) => (uint8[2,3] y) {
            y = com.microsoft.QLinearSoftmax<opset = 13>(x, scale, "", share, zero) }""",
        scale=np.float32(0.5),
        share=np.float32(1 / 256),
        zero=np.uint8(0),
    )
    assert_like_onnxruntime(model, x=np.uint8([[1, 2, 3], [9, 5, 4]]))


@pytest.mark.parametrize("inputs", ["h, h, h", "t, h, t", 't, h, h, "", "", "", h, h'])
def test_attention_drops_no_input_in_silence(inputs):
    model = with_contributed_ops(
        f"() => (float[] y) {{ y = com.microsoft.MultiHeadAttention<num_heads = 2>({inputs}) }}",
        t=np.ones((1, 3, 8), np.float32),
        h=np.ones((1, 2, 3, 4), np.float32),
    )
    with pytest.raises(stepdown.Error, match=r"model\.invalid"):
        stepdown.Session(model.SerializeToString()).run({})


class Pieces(torch.nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.bags = torch.nn.EmbeddingBag(20, 6, mode=mode)

    def forward(self, tokens, offsets):
        first, second, third = self.bags(tokens, offsets).split(2, dim=1)
        return torch.stack((first * second).unbind(1)), third


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_as_pytorch_exports_them(mode):
    torch.manual_seed(0)
    network = Pieces(mode).eval()
    free = ({0: torch.export.Dim.DYNAMIC}, {0: torch.export.Dim.DYNAMIC})
    example = (torch.arange(8), torch.tensor([0, 3, 4]))
    model = torch.onnx.export(network, example, dynamic_shapes=free, verbose=False).model_proto
    assert "SequenceEmpty" in {node.op_type for node in model.graph.node}
    session = stepdown.Session(model.SerializeToString())
    for tokens, offsets in (example, (torch.randint(20, (30,)), torch.tensor([0, 1, 9, 9, 22]))):
        got = session.run({"tokens": tokens, "offsets": offsets}).values()
        for ours, theirs in zip(got, network(tokens, offsets), strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


def test_metadata_keeps_the_models_own_keys_apart(tmp_path):
    model = shifted()
    model.producer_name, model.doc_string, model.model_version = "maker", "Adds.", 3
    helper.set_model_props(model, {"version": "8.1", "names": "{0: 'café'}\n"})
    onnx.save(model, tmp_path / "m.onnx")
    metadata = stepdown.Session(tmp_path / "m.onnx").metadata
    assert (metadata.producer, metadata.description, metadata.version) == ("maker", "Adds.", 3)
    assert metadata == {"version": "8.1", "names": "{0: 'café'}\n"}
    info = json.loads(run("stepdown", "info", tmp_path / "m.onnx", "--json"))
    assert info["metadata"]["properties"] == metadata


def test_chosen_outputs_overrides_and_the_backend():
    model = parsed(
        """(float[2,3] x, float[1] gain) => (float[2,3] y, float[2,3] z) {
        y = Mul(x, gain) z = Neg(x) }""",
        gain=np.float32([2]),
    )
    session = stepdown.Session(model.SerializeToString(), backends="simd")
    assert session.backend == "simd:0"
    assert [port.name for port in session.overridable_initializers] == ["gain"]
    assert list(session.run(X, outputs=["z", "y"])) == ["z", "y"]
    (y,) = session.run({"x": X, "gain": [10]}, outputs="y").values()
    np.testing.assert_array_equal(y, X * 10)
    with pytest.raises(stepdown.Error, match="No output is asked for"):
        session.run(X, outputs=[])


def test_a_callback_cancels_a_run_or_raises_through_it():
    session = stepdown.Session(shifted().SerializeToString())
    stop = threading.Event()
    np.testing.assert_array_equal(
        session.run(X, is_cancelled=stop.is_set)["y"], X + np.arange(1, 4)
    )
    stop.set()
    with pytest.raises(stepdown.Error, match=r"run\.cancelled"):
        session.run(X, is_cancelled=stop.is_set)
    with pytest.raises(ZeroDivisionError):
        session.run(X, is_cancelled=lambda: 1 / 0)
