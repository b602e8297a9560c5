"""Writes op_cases.onnx: small models of one op each, with what another implementation computes.

They cover the ops, and the forms of ops, that Debian's copy of ONNX's node tests lacks. Needs
onnx, onnxruntime, torch and transformers, as in tests/installed/requirements.txt.

The file is an ONNX model that has only initializers. Each is the bytes of one case's model, and is
named for the case and for the source of its expected values. Besides its weights, a case's model
has an initializer "fed NAME" for each input and "expected NAME" for each output. It may have a
"tolerance" too.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import detector_cases
import exporter_cases
import numpy as np
import onnx
import onnxruntime_tool_cases
from case_writer import (
    EVALUATOR,
    FLOAT16_TOLERANCE,
    FOUR_BITS,
    MS,
    RUNTIME,
    Array,
    add_model,
    case,
    cases,
    int64,
    real,
    scales,
    start_family,
    whole,
)
from onnx import TensorProto, helper, numpy_helper

# One head of attention, whose scores fit in float16 only once they are scaled.
LARGE_QKV = [
    np.float16([[200, 200]]),
    np.float16([[175, 175], [175, 175], [100, 100]]),
    np.float16([[1, 2], [3, 5], [7, 11]]),
]


def moments_case(name: str, inputs: Sequence[Array], **attributes: Any) -> None:
    """Generators differ, so this compares the mean and the Euclidean norm of many numbers."""
    names = [f"x{i}" for i in range(len(inputs))]
    nodes = [
        helper.make_node(name.partition(":")[0], names, ["drawn"], seed=1.0, **attributes),
        helper.make_node("Cast", ["drawn"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["real"], ["mean"]),
        helper.make_node("ReduceL2", ["real"], ["norm"]),
    ]
    given = dict(zip(names, inputs, strict=True))
    add_model(name, nodes, given, ["mean", "norm"], opset=21, source=RUNTIME, tolerance=0.05)


def elementwise() -> None:
    x = 2 * real(7)
    case("Gelu", [x])
    case("Gelu: tanh", [x], approximate="tanh")
    case("Mish", [np.float32([*x, -20])])
    case("Swish", [x], opset=24)
    case("Swish: alpha", [x], opset=24, alpha=0.5)
    case(MS + "Gelu", [x])
    case(MS + "BiasGelu", [real(2, 3), real(3)])
    case(MS + "FastGelu", [x])
    case(MS + "FastGelu: bias", [real(2, 3), real(3)])
    case(MS + "QuickGelu", [x])
    case(MS + "QuickGelu: alpha", [x], alpha=1.0)
    large = [np.float16([60000, 1]), np.float16([50000, 2])]
    case("Mean: float16", large, tolerance=FLOAT16_TOLERANCE)
    case("OptionalGetElement: a tensor", [real(2)])
    case("OptionalHasElement: a tensor", [real(2)])
    case("OptionalHasElement: no input", [])


def bits() -> None:
    signed = [whole(2, 3, kind="i4", low=-(2**31), high=2**31), whole(3, kind="i4", low=-128)]
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        case(f"{op}: int32", signed)
        case(f"{op}: uint8", [whole(4, high=256), whole(high=256)])
    case("BitwiseNot: int32", signed[:1])
    case("BitwiseNot: uint8", [np.uint8([0, 77, 255])])
    case("BitwiseNot: uint64", [np.uint64([0, 2**63 + 5, 2**53 + 1])])
    case("BitCast: to int32", [real(3)], opset=26, to=TensorProto.INT32)
    case("BitCast: to float64", [real(3).astype("f8").view("i8")], opset=26, to=TensorProto.DOUBLE)
    case("BitCast: to uint8", [np.int8([-128, -1, 5])], opset=26, to=TensorProto.UINT8)


def shapes_and_indices() -> None:
    case("CenterCropPad: odd crop, odd pad", [real(5, 2), int64(2, 5)])
    case("CenterCropPad: axes", [real(2, 2, 4), int64(3, 3)], axes=[-1, 0])
    case("Col2Im", [real(1, 8, 2), int64(3, 2), int64(2, 2)])
    window = {"dilations": [1, 2], "pads": [1, 0, 0, 1], "strides": [2, 1]}
    case("Col2Im: window", [real(2, 4, 4), int64(3, 3), int64(2, 2)], **window)
    case("Col2Im: 3-D", [real(1, 4, 4), int64(2, 3, 2), int64(1, 2, 2)])
    x = real(2, 3)
    case("CumProd", [x, np.int64(1)], opset=26)
    case("CumProd: exclusive", [x, np.int32(0)], opset=26, exclusive=1)
    case("CumProd: both", [x, np.int64(-1)], opset=26, exclusive=1, reverse=1)
    case("CumProd: int64", [int64(2, -3, 5), np.int64(0)], opset=26, reverse=1)
    case("TensorScatter", [real(2, 3, 2), real(2, 1, 2)], opset=24)
    case("TensorScatter: indices", [real(2, 2, 3, 1), real(2, 2, 2, 1), int64(1, 0)], opset=24)
    ring = [real(2, 3, 1, 2), real(2, 2, 1, 2), int64(2, 4)]
    case("TensorScatter: circular", ring, opset=24, axis=1, mode="circular")
    case("Pad: axes", [x, int64(2, 0, 1, 1), None, int64(-1, 0)], mode="edge")
    case("Split: uneven", [real(5)], 3, num_outputs=3)


def normalisations() -> None:
    x = real(2, 4, 2)
    case("GroupNormalization", [x, real(4), real(4)], num_groups=2, epsilon=0.1)
    case("GroupNormalization: per group", [x, real(2), real(2)], opset=18, num_groups=2)
    rows = np.float32([*real(2, 3), [0, 0, 0]])
    case("LpNormalization: a row of zeros", [rows])
    case("LpNormalization: p", [rows], axis=0, p=1)
    x, row = real(1, 2, 4), real(4)
    case("RMSNormalization", [x / 256, row], opset=23)
    case("RMSNormalization: axis", [x, real(2, 4)], opset=23, axis=1, epsilon=0.1)
    large = [(x * 500).astype("f2"), row.astype("f2")]
    case("RMSNormalization: float16", large, opset=23, tolerance=FLOAT16_TOLERANCE)
    case("SimplifiedLayerNormalization", [x / 256, row])
    case("SimplifiedLayerNormalization: axis", [x, real(2, 4)], axis=-2, epsilon=0.1)

    with_sum = ["y", "", "", "sum"]
    for op, biases in (("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)):
        case(MS + op, [x / 256, real(1, 2, 4) / 256, row])
        inputs = [real(2, 2, 4), real(2, 4), row, *real(biases, 4)]
        case(MS + op + ": bias, shared skip", inputs, with_sum, epsilon=0.1)

    embed = MS + "EmbedLayerNormalization"
    ids, segments = np.int32([[2, 0], [1, 1]]), np.int32([[0, 1], [1, 0]])
    words, positions, mask = real(3, 3), real(3, 3), np.int32([[1, 0], [1, 1]])
    case(embed, [ids, None, words, positions, None, real(3), real(3)], 2)
    inputs = [ids, segments, words, positions, real(2, 3), real(3), real(3), mask]
    case(embed + ": every input", [*inputs, np.int32([[2, 1], [0, 2]])], 3, epsilon=0.1)
    case(embed + ": shared positions", [*inputs, np.int32([[2, 0]])], 2)


def windows() -> None:
    case("GlobalLpPool", [real(2, 2, 3)])
    case("GlobalLpPool: p", [real(1, 2, 2, 2)], p=3)
    large = (real(1, 2, 3) * 500).astype("f2")
    case("GlobalLpPool: float16", [large], tolerance=FLOAT16_TOLERANCE)
    image = real(1, 1, 4, 3)
    case("LpPool", [image], kernel_shape=[2, 2])
    case("LpPool: pads", [image], kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 1], p=3)
    case("LpPool: same", [image], kernel_shape=[2, 2], auto_pad="SAME_LOWER", p=1)
    case("LpPool: ceil", [real(1, 2, 6)], kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1)
    case("AveragePool: dilations", [image], kernel_shape=[2, 2], dilations=[2, 1])

    causal = {"opset": 27, "source": EVALUATOR}
    case("CausalConvWithState", [real(1, 2, 4), real(2, 1, 3)], 2, **causal)
    inputs = [real(2, 2, 1), real(2, 1, 3), real(2), real(2, 2, 2)]
    case("CausalConvWithState: one step", inputs, 2, activation="silu", **causal)
    case("CausalConvWithState: one tap", [real(1, 2, 2), real(2, 1, 1), real(2)], 2, **causal)


def sampling() -> None:
    for corners in (0, 1):
        case(
            f"AffineGrid: 2-D {corners}", [real(2, 2, 3), int64(2, 1, 2, 3)], align_corners=corners
        )
    case("AffineGrid: 3-D", [real(1, 3, 4), int64(1, 1, 2, 3, 2)])
    case("DeformConv", [real(1, 1, 3, 3), real(2, 1, 2, 2), real(1, 8, 2, 2)], opset=22)
    case(
        "DeformConv: every input and attribute",
        [real(2, 4, 2, 3), real(2, 2, 1, 2), real(2, 8, 2, 1), real(2), real(2, 4, 2, 1)],
        opset=22,
        dilations=[1, 2],
        group=2,
        offset_group=2,
        pads=[1, 0, 0, 0],
        strides=[2, 1],
    )
    case("GridSample: 3-D", [real(1, 2, 2, 2, 3), real(1, 1, 2, 2, 3) / 2], padding_mode="border")


def resizing() -> None:
    x = real(1, 1, 3, 6)
    for mode in ("linear", "cubic"):
        case(
            f"Resize: antialias {mode}", [x, None, None, int64(1, 1, 2, 3)], mode=mode, antialias=1
        )
    for policy in ("not_larger", "not_smaller"):
        inputs = [x, None, None, int64(4, 3)]
        case(f"Resize: {policy}", inputs, axes=[3, 2], keep_aspect_ratio_policy=policy)
    inputs = [x, None, np.float32([1, 1, 1.5, 0.6])]
    mapping = {"coordinate_transformation_mode": "half_pixel_symmetric"}
    case("Resize: half_pixel_symmetric", inputs, mode="linear", **mapping)
    case("Resize: opset 10", [x, np.float32([1, 1, 2, 0.6])], opset=10)
    # ONNX's node tests expect otherwise of these two.
    for mode in ("linear", "cubic"):
        inputs = [x, None, np.float32([1, 1, 0.8, 0.6])]
        mapping = {"coordinate_transformation_mode": "align_corners"}
        case(f"Resize: {mode} corners of a rounded size", inputs, mode=mode, **mapping)
    case("Resize: no size changes", [x, None, np.float32([1, 1, 1.1, 1.1])], mode="linear")
    inputs = [x, None, np.float32([1, 1, 1.1, 0.5])]
    case("Resize: antialias, one size stays", inputs, mode="linear", antialias=1)
    # And of this.
    inputs = [real(1, 2, 2, 2), int64(6, 3, 10, 17, 25, 33, 41, 42).reshape(1, 2, 2, 2)]
    case("MaxUnpool: odd size", [*inputs, int64(1, 2, 5, 5)], kernel_shape=[2, 2], strides=[2, 2])


def signals() -> None:
    case("DFT: axis as an input", [real(1, 3, 2, 2), np.int64(4), np.int64(1)])
    case("DFT: onesided", [real(1, 5, 1)], onesided=1)
    case("DFT: inverse of a half", [real(1, 3, 2)], inverse=1, onesided=1, source=EVALUATOR)


def recurrent() -> None:
    """Three steps of a batch of two, with one input and two hidden units."""
    for op, gates, special in (
        ("RNN", 1, {"activations": ["LeakyRelu", "Affine"], "activation_alpha": [0.3, 0.6]}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"input_forget": 1}),
    ):
        states = 2 if op == "LSTM" else 1
        for direction, count in (("reverse", 1), ("bidirectional", 2)):
            inputs = [real(3, 2, 1), real(count, 2 * gates, 1), real(count, 2 * gates, 2)]
            inputs += [real(count, 4 * gates), np.int32([3, 2]), *real(states, count, 2, 2)]
            attributes = {"hidden_size": 2, "direction": direction}
            if count == 1:
                inputs += [real(count, 6)] if op == "LSTM" else []
                attributes |= {"clip": 0.9}
            else:
                attributes |= special | ({"activation_beta": [0.2]} if op == "RNN" else {})
            case(f"{op}: {direction}", inputs, 1 + states, **attributes)


def attention() -> None:
    """Two queries and three keys, with heads of size 2."""

    def attend(what: str, inputs: Sequence[Array | None], outputs: Any = 1, **more: Any) -> None:
        case(f"Attention: {what}", inputs, outputs, opset=24, **more)

    qkv = [real(1, 1, 2, 2), real(1, 1, 3, 2), real(1, 1, 3, 1)]
    attend("4-D", qkv, scale=0.3)
    attend("causal", qkv, is_causal=1)
    attend("a query that sees nothing", [*qkv, np.array([[1, 0, 1], [0, 0, 0]], bool)])
    attend("a short mask", [*qkv, real(2, 2)], source=EVALUATOR)
    for mode in range(4):
        inputs = [*qkv, real(2, 3)]
        attend(
            f"scores {mode}", inputs, ["y", "", "", "qk"], softcap=0.5, qk_matmul_output_mode=mode
        )
    grouped = [real(1, 2, 8), real(1, 3, 4), real(1, 3, 2)]
    attend("3-D, grouped", grouped, q_num_heads=4, kv_num_heads=2)
    new = [real(1, 2, 2, 2), real(1, 1, 2, 2), real(1, 1, 2, 2)]
    attend("past, causal", [*new, real(2, 3), real(1, 1, 1, 2), real(1, 1, 1, 2)], 3, is_causal=1)
    padded = [real(2, 1, 2, 2), real(2, 1, 4, 2), real(2, 1, 4, 1), None, None, None, int64(3, 4)]
    attend("lengths", padded)
    attend("lengths, causal", padded, is_causal=1)
    attend("float16", [each[None, None] for each in LARGE_QKV], tolerance=FLOAT16_TOLERANCE)


def linear_attention() -> None:
    """Two steps, with two heads of keys and values."""

    def attend(what: str, inputs: Sequence[Array | None], heads: int = 2, **more: Any) -> None:
        more |= {"opset": 27, "source": EVALUATOR, "q_num_heads": heads, "kv_num_heads": 2}
        case(f"LinearAttention: {what}", inputs, 2, **more)

    qkv = [real(1, 2, 4), real(1, 2, 4), real(1, 2, 2)]
    attend("linear, grouped", [real(1, 2, 8), *qkv[1:]], heads=4, update_rule="linear")
    attend("gated per element", [*qkv, None, real(1, 2, 4)], update_rule="gated", scale=0.3)
    attend("delta, one rate", [*qkv, None, None, real(1, 2, 1)], update_rule="delta")
    attend("gated per head, past", [*qkv, real(1, 2, 2, 1), real(1, 2, 2), real(1, 2, 2)])


def rotary_embedding() -> None:
    def rotate(what: str, inputs: Sequence[Array], **more: Any) -> None:
        case(f"RotaryEmbedding: {what}", inputs, opset=23, **more)

    by_position = [real(3, 2), real(3, 2), np.int64([[2, 0]])]
    rotate("4-D", [real(1, 2, 2, 4), real(1, 2, 2), real(1, 2, 2)])
    rotate("3-D, interleaved", [real(1, 2, 8), *by_position], num_heads=2, interleaved=1)
    rotate("partial", [real(1, 1, 2, 6), *by_position], rotary_embedding_dim=4)


def microsoft_attention() -> None:
    """A batch of two, with three tokens and two heads of size 1, unless a case says otherwise."""

    def self_attend(
        what: str, inputs: Sequence[Array | None], outputs: int = 1, **more: Any
    ) -> None:
        case(f"{MS}Attention: {what}", inputs, outputs, num_heads=2, **more)

    def attend(what: str, inputs: Sequence[Array | None], outputs: int = 1, **more: Any) -> None:
        case(f"{MS}MultiHeadAttention: {what}", inputs, outputs, num_heads=2, **more)

    mask = np.int32([[1, 1, 0], [0, 1, 1]])
    masks = {
        "ends": np.int32([2, 3]),
        "ends and starts": np.int32([2, 3, 0, 1]),
        "mask of keys": mask,
        "mask of pairs": whole(2, 3, 3, kind="i4", high=2) | np.eye(3, dtype="i4"),
    }
    layer = [real(2, 3, 2), real(2, 6), real(6)]
    for what, given in masks.items():
        self_attend(what, [*layer, given])
    self_attend("filter value", [*layer, mask], mask_filter_value=-1.0)
    self_attend("causal, filter value", [*layer, mask], mask_filter_value=-1.0, unidirectional=1)
    self_attend("causal, with ends", [*layer, masks["ends"]], unidirectional=1)
    self_attend("past", [real(1, 2, 2), *layer[1:], None, real(2, 1, 2, 1, 1)], 2, unidirectional=1)
    uneven = [real(1, 2, 2), real(2, 10), real(10), None, None, real(1, 2, 2, 2)]
    self_attend("sizes, attention bias", uneven, qkv_hidden_sizes=[4, 4, 2])

    qkv = [real(2, 2, 2), real(2, 3, 2), real(2, 3, 2)]
    attend("bias, mask", [*qkv, real(6), mask], scale=0.3)
    attend("ends, attention bias", [*qkv, None, masks["ends"], real(1, 2, 2, 3)])
    attend("keys split into heads", [qkv[0], real(2, 2, 3, 1), real(2, 2, 3, 1), real(6)])
    # Not with several queries and more keys: there ONNX Runtime's CPU kernel aligns the last query
    # with the last key, but the others with the first.
    attend("causal, one query", [real(1, 1, 2), real(1, 3, 2), real(1, 3, 2)], unidirectional=1)
    large = [np.tile(each[None], 2) for each in LARGE_QKV]
    attend("float16", large, tolerance=FLOAT16_TOLERANCE)
    past = [real(1, 2, 1, 2), real(1, 2, 1, 2)]
    attend("past", [*real(3, 1, 2, 4), real(12), None, None, *past], 3, unidirectional=1)
    attend("causal, few keys", [real(1, 4, 2), real(1, 2, 2), real(1, 2, 2)], unidirectional=1)
    inputs = [real(1, 3, 4), *real(2, 1, 2, 4), None, None, None, *past]
    attend("causal, few keys after a past", inputs, 3, unidirectional=1)


def microsoft_rotary_embedding() -> None:
    def rotate(what: str, inputs: Sequence[Array], **more: Any) -> None:
        case(f"{MS}RotaryEmbedding: {what}", inputs, **more)

    tables = [real(5, 2), real(5, 2)]
    positions = np.int64([[2, 0], [1, 4]])
    rotate("3-D", [real(2, 2, 8), positions, *tables])
    rotate("4-D, interleaved", [real(2, 3, 2, 4), positions, *tables], interleaved=1)
    rotate("a first position", [real(2, 3, 4), int64(2), *tables])
    rotate("partial", [real(2, 2, 12), positions, *tables], rotary_embedding_dim=4, num_heads=2)
    halves = [each.astype("f2") for each in (real(2, 2, 4), *tables)]
    rotate("float16", [halves[0], positions, *halves[1:]], tolerance=FLOAT16_TOLERANCE)


def grouped_attention() -> None:
    """Four heads of queries and two of keys, of size 16."""

    def attend(
        what: str,
        tokens: int,
        pasts: Sequence[int],
        extras: Sequence[Array | None] = (),
        *,
        is_packed: bool = False,
        kind: str = "f4",
        **more: Any,
    ) -> None:
        batch, past = len(pasts), max(pasts)
        qkv = [real(batch, tokens, 64), *real(2, batch, tokens, 32)]
        given = [np.concatenate(qkv, 2), None, None] if is_packed else qkv
        cache = real(2, batch, 2, past, 16)
        for item, length in enumerate(pasts):
            cache[:, item, :, length:] = 0
        lengths = [np.int32(pasts) + np.int32(tokens - 1), np.array(past + tokens, "i4")]
        inputs = [
            each.astype(kind) if each is not None and each.dtype == "f4" else each
            for each in (*given, *cache, *lengths, *extras)
        ]
        case(f"{MS}GroupQueryAttention: {what}", inputs, 3, num_heads=4, kv_num_heads=2, **more)

    tables = [real(8, 8) / 2, real(8, 8) / 2]
    attend("a prompt", 3, [0, 0])
    attend("a token, uneven pasts", 1, [3, 1], scale=0.1)
    attend("a second prompt, packed", 2, [2], is_packed=True)
    attend("rotary", 1, [3, 1], tables, do_rotary=1)
    attend("rotary, interleaved", 3, [0], tables, do_rotary=1, rotary_interleaved=1)
    attend("positions", 2, [2], [*tables, np.int64([[7, 4]])], do_rotary=1)
    attend("a window, a soft cap", 3, [2], local_window_size=2, softcap=1.5)
    attend("attention bias", 2, [1], [None, None, None, real(1, 4, 2, 3)])
    attend("float16", 1, [2], tables, kind="f2", do_rotary=1, tolerance=2 * FLOAT16_TOLERANCE)


def block_quantisation() -> None:
    """Three rows of 40 weights, in blocks of 16."""

    def packed(*shape: int) -> Array:
        return whole(*shape, high=256)

    def multiply(what: str, inputs: Sequence[Array | None], **more: Any) -> None:
        case(f"{MS}MatMulNBits: {what}", inputs, K=40, N=3, block_size=16, **more)

    def gather(what: str, table: Array, zeros: Array | None = None, **more: Any) -> None:
        inputs = [table, np.int64([[2, 0], [-1, 1]]), scales(3, 2), zeros]
        case(f"{MS}GatherBlockQuantized: {what}", inputs, block_size=16, **more)

    x = real(2, 1, 40)
    for bits in (2, 4, 8):
        weights = [packed(3, 3, 2 * bits), scales(3, 3)]
        multiply(f"{bits} bits", [x, *weights], bits=bits)
        multiply(f"{bits} bits, zeros", [x, *weights, packed(3, (3 * bits + 7) // 8)], bits=bits)
    multiply("flat, real zeros, bias", [x, packed(3, 3, 8), scales(9), 8 + real(9), None, real(3)])
    halves = [x.astype("f2"), packed(3, 3, 8), scales(3, 3).astype("f2")]
    multiply("float16", halves, tolerance=FLOAT16_TOLERANCE)

    gather("bytes", packed(3, 16))
    gather("bytes, zeros", packed(3, 16), packed(3, 1))
    gather("8 bits", packed(3, 32), bits=8)
    for kind, low in zip(FOUR_BITS, (-8, 0), strict=True):
        table, zeros = (
            whole(3, size, kind="i1", low=low, high=low + 16).astype(kind) for size in (32, 2)
        )
        gather(kind.__name__, table)
        gather(f"{kind.__name__}, zeros", table, zeros)
        case(f"DequantizeLinear: {kind.__name__}", [table, scales(3, 2), zeros], block_size=16)


def microsoft_matrices() -> None:
    case(MS + "FusedMatMul: transA", [real(2, 3, 2), real(3, 1)], transA=1, alpha=0.5)
    case(MS + "FusedMatMul: transB", [real(2, 3), real(2, 1, 3)], transB=1)
    case(MS + "FusedMatMul: vector A", [real(3), real(2, 3)], transA=1, transB=1)
    # Not with transA: before a vector, ONNX Runtime reshapes A where it should transpose it.
    case(MS + "FusedMatMul: vector B", [real(2, 3), real(3)], transB=1)


def quantisation() -> None:
    x = real(2, 4)
    case("QuantizeLinear: blocks", [x, scales(2, 2), whole(2, 2)], axis=1, block_size=2)
    case("QuantizeLinear: output_dtype", [x, scales()], output_dtype=TensorProto.INT16)
    case("DequantizeLinear: blocks", [whole(3, 2), scales(2, 2), whole(2, 2)], axis=0, block_size=2)
    case(MS + "QuantizeLinear", [x * 2, scales(), whole()])
    case(MS + "QuantizeLinear: axis", [x, scales(2), whole(2, kind="i1", low=-9, high=9)], axis=0)
    case(MS + "DequantizeLinear", [whole(4, kind="i1", low=-128), scales()])
    case(MS + "DequantizeLinear: axis", [whole(2, 3), scales(3), whole(3)], axis=1)


def quantised_layers() -> None:
    """Signed weights stay under 64, since ONNX Runtime's sums saturate on CPUs without VNNI."""
    a, a_scale, a_zero = whole(2, 4, high=256), scales(), whole()
    signed, unsigned = whole(4, 3, kind="i1", low=-64, high=64), whole(4, 3)
    y = [np.float32(0.1), np.uint8(128)]

    case(MS + "DynamicQuantizeMatMul", [real(2, 4), signed, scales()])
    inputs = [real(2, 1, 4), unsigned, scales(3), whole(3), real(3)]
    case(MS + "DynamicQuantizeMatMul: per column, bias", inputs)

    to_float = MS + "MatMulIntegerToFloat"
    case(to_float, [a, signed, a_scale, scales()])
    case(to_float + ": every input", [a, unsigned, a_scale, scales(3), a_zero, whole(3), real(3)])
    case(to_float + ": a_scale per column", [whole(3, 4), signed, scales(3), scales(), a_zero])
    case(to_float + ": a_scale per row", [a, signed, scales(2, 1), scales(), a_zero])
    case(to_float + ": batches", [whole(2, 1, 4), whole(2, 4, 2), a_scale, scales(), a_zero])

    bias = whole(3, kind="i4", low=-999, high=999)
    case(MS + "QGemm: to float", [a, a_scale, a_zero, signed, scales(), np.int8(0)])
    inputs = [a.T, a_scale, a_zero, unsigned.T, scales(3), whole(3), bias, *y]
    case(MS + "QGemm: every input and attribute", inputs, transA=1, transB=1, alpha=0.5)

    for op in ("QLinearAdd", "QLinearMul"):
        case(MS + op, [a, a_scale, a_zero, whole(4), scales(), whole(), *y])
        inputs = [signed, a_scale, np.int8(-5), signed[0], scales(), np.int8(7), scales()]
        case(MS + op + ": int8, no zero point for the result", inputs)

    pool = MS + "QLinearGlobalAveragePool"
    for last in (0, 1):
        inputs = [whole(1, 2, 2, 3), a_scale, a_zero, scales(), whole(low=100)]
        case(f"{pool}: channels_last {last}", inputs, channels_last=last)


def random_ops() -> None:
    """Parameters that leave nothing to chance check the types and the shapes."""
    double = TensorProto.DOUBLE
    case("RandomNormal: tiny scale", [], shape=[2, 1], mean=3.0, scale=1e-7, dtype=double)
    case("RandomNormalLike: tiny scale", [whole(3)], mean=3.0, scale=1e-7, dtype=double)
    case("RandomUniform: one value", [], shape=[2, 1], low=2.0, high=2.0)
    case("RandomUniformLike: one value", [real(2).astype("f8")], low=2.0, high=2.0)
    case(
        "Bernoulli: certain", [np.float32([0, 1, 1, 0])], dtype=TensorProto.INT32, source=EVALUATOR
    )
    certain = np.float32([[0, 90, 0], [0, 0, 90]])
    case("Multinomial: certain", [certain])
    case("Multinomial: int64", [certain], sample_size=3, dtype=TensorProto.INT64)

    moments_case("RandomNormal: moments", [], shape=[4096], mean=3.0, scale=2.0)
    moments_case("RandomUniform: moments", [], shape=[4096], low=-1.0, high=5.0)
    moments_case("Multinomial: moments", [np.float32([[1, 0, 2]])], sample_size=4096)


FAMILIES: list[Callable[[], None]] = [
    elementwise,
    bits,
    shapes_and_indices,
    normalisations,
    windows,
    sampling,
    resizing,
    signals,
    recurrent,
    attention,
    linear_attention,
    rotary_embedding,
    microsoft_attention,
    microsoft_matrices,
    quantisation,
    quantised_layers,
    random_ops,
    microsoft_rotary_embedding,
    grouped_attention,
    block_quantisation,
    *onnxruntime_tool_cases.FAMILIES,
    *exporter_cases.FAMILIES,
    *detector_cases.FAMILIES,
]


def main() -> None:
    for family in FAMILIES:
        start_family(family.__name__)
        family()
    models = [numpy_helper.from_array(np.frombuffer(cases[key], "u1"), key) for key in cases]
    graph = helper.make_graph([], "cases", [], [], models)
    onnx.save(helper.make_model(graph), Path(__file__).with_name("op_cases.onnx"))
    print(f"{len(cases)} cases")


if __name__ == "__main__":
    main()
