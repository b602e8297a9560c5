"""Forms of ops that ONNX's node tests lack, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import stepdown

RANDOM = np.random.default_rng(1)
MS = "com.microsoft"


def real(*shape):
    return RANDOM.uniform(-1, 1, shape).astype("f4")


def whole(*shape, low=0, high=128, kind="u1"):
    return RANDOM.integers(low, high, shape).astype(kind)


def compare(op, inputs, outputs=1, *, opset=21, atol=2e-5, **attributes):
    """The first input is the model's, and the others are weights. None leaves one out."""
    names = [f"x{i}" if each is not None else "" for i, each in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    kind = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        "g",
        [helper.make_tensor_value_info("x0", kind, inputs[0].shape)],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [
            onnx.numpy_helper.from_array(np.asarray(each), name)
            for name, each in zip(names[1:], inputs[1:], strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MS, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    wanted = onnxruntime.InferenceSession(model).run(None, {"x0": inputs[0]})
    for backend in ("onednn", "simd", "reference"):
        got = stepdown.Session(model, backends=backend).run(inputs[0]).values()
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(
                ours, theirs, atol=atol, rtol=1e-5, strict=True, err_msg=f"{op} {attributes}"
            )


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(op, gates):
    functions = ["HardSigmoid", "LeakyRelu", "Softsign"][: max(gates - 1, 1)]
    extras = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}[op]
    for direction, lengths in product(
        ("forward", "reverse", "bidirectional"), (None, np.int32([5, 2, 3]))
    ):
        ways = 2 if direction == "bidirectional" else 1
        inputs = [
            real(5, 3, 4),
            real(ways, gates * 6, 4),
            real(ways, gates * 6, 6),
            real(ways, gates * 12),
            lengths,
            real(ways, 3, 6),
        ]
        inputs += [real(ways, 3, 6), real(ways, 18)] if op == "LSTM" else []
        odd = {
            "activations": functions * ways,
            "activation_alpha": [0.3] * 4,
            "activation_beta": [0.4] * 2,
        }
        for attributes in ({}, extras, {"clip": 0.7}, odd):
            compare(
                op,
                inputs,
                3 if op == "LSTM" else 2,
                hidden_size=6,
                direction=direction,
                **attributes,
            )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(mode):
    x = real(2, 3, 7, 10)
    for mapping, size in product(
        ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        ((14, 20), (4, 7), (9, 33), (7, 3)),
    ):
        compare(
            "Resize",
            [x, None, None, np.int64([2, 3, *size])],
            mode=mode,
            coordinate_transformation_mode=mapping,
        )
    compare("Resize", [x, None, np.float32([1, 1, 1.7, 0.7])], mode=mode, nearest_mode="floor")
    if mode != "cubic":
        compare("Resize", [x, np.float32([1, 1, 0.6, 3])], mode=mode, opset=10)
        compare("Upsample", [x], mode=mode, scales=[1.0, 1.0, 2.0, 3.0], opset=7)


def test_sampling():
    for mode, padding, corners in product(
        ("linear", "nearest"), ("zeros", "border", "reflection"), (0, 1)
    ):
        compare(
            "GridSample",
            [real(2, 3, 5, 4), 3 * real(2, 6, 7, 2)],
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
    boxes = np.sort(RANDOM.uniform(-2, 22, (9, 2, 2)), 1).reshape(9, 4).astype("f4")
    for mapping in ("half_pixel", "output_half_pixel"):
        compare(
            "RoiAlign",
            [real(2, 3, 9, 10), boxes, whole(9, high=2, kind="i8")],
            output_height=3,
            output_width=2,
            spatial_scale=0.5,
            coordinate_transformation_mode=mapping,
        )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (2, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji->j", [(3, 2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("Ba,ac->", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    compare("Einsum", [real(*shape) for shape in shapes], equation=equation)


def test_indexing():
    compare("GatherND", [real(2, 3, 4, 5), whole(2, 6, 2, low=-3, high=3, kind="i8")], batch_dims=1)
    compare("GatherElements", [real(3, 4, 5), whole(2, 7, 3, low=-4, high=4, kind="i4")], axis=1)
    compare(
        "ScatterND",
        [real(3, 4, 5), whole(9, 2, low=-3, high=3, kind="i8"), real(9, 5)],
        reduction="add",
    )
    compare("TopK", [whole(3, 20, 2, high=5, kind="i8"), np.int64([7])], 2, axis=1, largest=0)
    compare(
        "NonMaxSuppression",
        [real(2, 200, 4), real(2, 3, 200), np.int64([30]), np.float32([0.3]), np.float32([0.1])],
    )
    compare("GlobalLpPool", [real(2, 3, 4, 5)], p=3)


@pytest.mark.parametrize("kind", ["u1", "i1"])
def test_quantised_layers(kind):
    """Within one step, where a sum lies halfway between two."""
    x, scale, zero = whole(2, 4, 6, 8), np.float32(0.02), np.uint8(60)
    out = [np.float32(0.1), np.uint8(128)]
    offset = whole(high=64, kind=kind) * (kind == "u1")
    w = [whole(8, 5, high=64, kind=kind), real(5) / 200 + 0.01, np.full(5, offset)]
    bias = whole(5, high=999, kind="i4")
    compare(
        "QLinearConv",
        [x, scale, zero, whole(5, 4, 3, 3, high=64, kind=kind), *w[1:], *out, bias],
        pads=[1] * 4,
        atol=1,
    )
    compare("QLinearMatMul", [x, scale, zero, *w, *out], atol=1)
    compare("QGemm", [x[0, 0], scale, zero, *w, bias, *out], domain=MS, atol=1)
    compare("MatMulIntegerToFloat", [x, w[0], scale, w[1], zero, w[2], real(5)], domain=MS)
    compare("DynamicQuantizeMatMul", [real(3, 8), *w, real(5)], domain=MS)
    compare("QLinearAdd", [x, scale, zero, x[0], scale * 2, zero, *out], domain=MS, atol=1)
    compare("QLinearMul", [x, scale, zero, x[0], scale * 2, zero, *out], domain=MS, atol=1)
    compare("QLinearGlobalAveragePool", [x, scale, zero, *out], domain=MS, channels_last=0, atol=1)


def test_the_ops_of_optimised_transformers():
    x, row = real(2, 5, 8), real(8)
    for op in ("Gelu", "QuickGelu", "FastGelu"):
        compare(op, [x], domain=MS)
    compare("BiasGelu", [x, row], domain=MS)
    compare("FastGelu", [x, row], domain=MS)
    compare("FusedMatMul", [x, real(3, 8)], domain=MS, transB=1, alpha=0.5)
    compare("SimplifiedLayerNormalization", [x, row], epsilon=1e-3)
    compare(
        "SkipLayerNormalization",
        [x, real(2, 5, 8), row, real(8), real(8)],
        ["y", "", "", "sum"],
        domain=MS,
    )
    compare("SkipSimplifiedLayerNormalization", [x, real(2, 5, 8), row], domain=MS)
    ids, mask = whole(2, 5, high=2, kind="i4"), np.int32([[1, 1, 1, 0, 0], [1] * 5])
    compare(
        "EmbedLayerNormalization",
        [ids, ids[::-1], real(9, 8), real(7, 8), real(2, 8), row, real(8), mask],
        3,
        domain=MS,
    )
    weights = [x, real(8, 24), real(24)]
    for given, causal in product((None, mask, np.int32([3, 5]), np.int32([4, 5, 0, 0])), (0, 1)):
        compare("Attention", [*weights, given], domain=MS, num_heads=2, unidirectional=causal)
    compare(
        "Attention",
        [*weights, None, real(2, 2, 2, 3, 4)],
        2,
        domain=MS,
        num_heads=2,
        unidirectional=1,
    )
    compare(
        "Attention",
        [x, real(8, 20), real(20), mask, None, real(1, 2, 5, 5)],
        domain=MS,
        num_heads=2,
        qkv_hidden_sizes=[4, 4, 12],
        scale=0.3,
    )
    compare(
        "MultiHeadAttention",
        [x, real(2, 5, 8), real(2, 5, 8), real(24), mask],
        domain=MS,
        num_heads=2,
    )
    compare(
        "MultiHeadAttention",
        [x, x, x, None, None, None, real(2, 2, 3, 4), real(2, 2, 3, 4)],
        3,
        domain=MS,
        num_heads=2,
    )
