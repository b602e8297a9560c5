"""Cases of the ops that ONNX Runtime's quantisers and optimisers write.

It has kernels for some of them only on a GPU. Their values come from the PyTorch layers that the
optimiser replaces with them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from case_writer import FLOAT16_TOLERANCE, MS, Array, case, real, scales, whole
from torch.nn import functional

TORCH = f"torch {torch.__version__.partition('+')[0]}"


def torch_case(name: str, inputs: Sequence[Any], *results: torch.Tensor, **more: Any) -> None:
    arrays = [None if each is None else np.asarray(each) for each in inputs]
    expected = [each.numpy() for each in results]
    case(MS + name, arrays, len(results), source=TORCH, expected=expected, **more)


def tensor(*shape: int) -> torch.Tensor:
    return torch.from_numpy(real(*shape))


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1)


def quantised(*shape: int, kind: str = "u1") -> list[Array]:
    """Values, their scale and their zero point."""
    low = -128 if kind == "i1" else 0
    values = whole(*shape, kind=kind, low=low, high=low + 256)
    return [values, scales(), whole(kind=kind, low=low + 100, high=low + 156)]


def qlinear_ops() -> None:
    for kind, lowest in (("u1", np.uint8(0)), ("i1", np.int8(-128))):
        name = lowest.dtype.name
        shares = [np.float32(1 / 256), lowest]
        y = quantised(kind=kind)[1:]
        case(f"{MS}QLinearSigmoid: {name}", [*quantised(8, kind=kind), *shares])
        case(f"{MS}QLinearLeakyRelu: {name}", [*quantised(8, kind=kind), *y], alpha=0.3)
        case(f"{MS}QLinearSoftmax: {name}", [*quantised(2, 4, kind=kind), *shares], opset_=13)
        parts = [*quantised(2, 3, kind=kind), *quantised(2, 1, kind=kind)]
        parts += [quantised(2, 2, kind=kind)[0], *y]
        case(f"{MS}QLinearConcat: {name}", [*y, *parts], axis=-1)
        choices = [*quantised(2, 3, kind=kind), *quantised(3, kind=kind)]
        case(f"{MS}QLinearWhere: {name}", [np.bool_([[1], [0]]), *choices, *y])
        image = quantised(1, 2, 4, 4, kind=kind)
        case(f"{MS}QLinearAveragePool: {name}", [*image, *y], kernel_shape=[2, 2], strides=[2, 2])

    shares = [np.float32(1 / 256), np.uint8(0)]
    y = quantised()[1:]
    case(MS + "QLinearSigmoid: no zero points", [whole(4), scales(), None, shares[0], None])
    case(MS + "QLinearLeakyRelu: default alpha", [*quantised(8), np.float32(0.001), y[1]])
    cube = quantised(2, 2, 3)
    case(MS + "QLinearSoftmax: one axis", [*cube, *shares], opset_=13, axis=1)
    case(MS + "QLinearSoftmax: opset 11", [*cube, *shares], opset_=11, axis=1)

    inputs = [*cube, np.float32(1 / 200.9), shares[1]]
    case(MS + "QLinearSoftmax: no whole number of steps", inputs, opset_=13)

    pool = MS + "QLinearAveragePool"
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
    image = quantised(1, 4, 4, 5)
    case(pool + ": pads that count", [*image, *y], count_include_pad=1, **window)
    case(pool + ": channels last", [*image, *y], channels_last=1, **window)
    case(pool + ": ceil_mode", [*image, *y], ceil_mode=1, **window)
    case(MS + "NhwcMaxPool", image[:1], **window)
    weights = [whole(2, 5, 2, 2, kind="i1", low=-64, high=64), scales(2), np.int8([0, 0])]
    layer = [*image, *weights, np.float32(0.1), y[1], whole(2, kind="i4")]
    case(MS + "QLinearConv: channels last", layer, channels_last=1, strides=[2, 1])


def quantised_transformers() -> None:
    """Signed weights stay under 64, since ONNX Runtime's sums saturate on CPUs without VNNI."""
    attention = MS + "QAttention"
    x, x_scale, x_zero = quantised(2, 3, 4)
    signed = [x, whole(4, 12, kind="i1", low=-64, high=64), real(12), x_scale]
    mask = np.int32([[1, 1, 0], [1, 1, 1]])
    case(attention + ": mask", [*signed, scales(), mask, x_zero, np.int8(0)], num_heads=2)
    inputs = [x, whole(4, 12), real(12), x_scale, scales(12), np.int32([2, 3]), x_zero, whole(12)]
    case(attention + ": per column, ends", inputs, num_heads=2, scale=0.3)
    inputs = [*signed, scales(), None, x_zero, np.int8(0), real(2, 2, 2, 1, 2)]
    case(attention + ": past", inputs, 2, num_heads=2, unidirectional=1)

    embed = MS + "QEmbedLayerNormalization"
    tokens, segments = whole(2, 3, kind="i4", high=5), whole(2, 3, kind="i4", high=2)
    weights = [quantised(5, 4), quantised(3, 4), quantised(2, 4), quantised(4), quantised(4)]
    values, factors, zeros = zip(*weights, strict=True)
    case(embed, [tokens, segments, *values, mask, *factors, *zeros], 2, epsilon=1e-3)
    values, factors, zeros = zip(*weights[:2], [None] * 3, *weights[3:], strict=True)
    case(embed + ": no segments, no mask", [tokens, None, *values, None, *factors, *zeros], 2)


def quantised_lstm() -> None:
    """After its first step a backend may keep h in float32, which ONNX Runtime rounds to 8 bits.

    It does so for each thread's part of the batch, so the cases with an initial h have one item.
    """
    lstm = MS + "DynamicQuantizeLSTM"
    signed = [whole(2, depth, 8, kind="i1", low=-64, high=64) for depth in (3, 2)]
    rest = [real(2, 16), None, real(2, 1, 2), real(2, 1, 2), None]
    zeros = np.zeros((2, 8), "i1")
    per_column = [*signed, *rest, scales(2, 8), zeros, scales(2, 8), zeros]
    both_ways = {"hidden_size": 2, "direction": "bidirectional"}
    case(lstm + ": one step, per column", [real(1, 1, 3), *per_column], 3, **both_ways)
    case(lstm + ": four steps", [real(4, 1, 3), *per_column], 3, tolerance=5e-3, **both_ways)
    unsigned = [whole(1, 3, 8), whole(1, 2, 8), *[None] * 5]
    unsigned += [scales(1), whole(1, low=50, high=80), scales(1), whole(1, low=50, high=80)]
    case(lstm + ": one step, uint8", [real(1, 2, 3), *unsigned], 3, hidden_size=2)


def code_blocks() -> None:
    product = MS + "MatMulBnb4"
    every_code = np.uint8([0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF])
    for kind, name in enumerate(("FP4", "NF4")):
        inputs = [np.float32([[1]]), every_code, np.float32([1])]
        sizes = {"block_size": 16, "quant_type": kind}
        case(f"{product}: {name}, every code", inputs, K=1, N=16, tolerance=1e-6, **sizes)
        inputs = [real(2, 1, 7), whole(18, high=256), scales(3)]
        case(f"{product}: {name}, blocks across rows", inputs, K=7, N=5, **sizes)


def fused_layers() -> None:
    layer = [real(1, 2, 3, 3), real(2, 2, 2, 2), real(2)]
    listed = {"Clip": [-0.5, 2.0], "HardSigmoid": [0.1, 0.4], "LeakyRelu": [0.2]}
    for name in ("Relu", "Sigmoid", "Tanh", *listed):
        parameters = {"activation_params": listed[name]} if name in listed else {}
        case(f"{MS}FusedConv: {name}", layer, activation=name, **parameters)
    inputs = [*layer, real(1, 2, 2, 2)]
    case(MS + "FusedConv: residual", inputs, activation="Relu", strides=[2, 2], pads=[1, 1, 0, 0])
    case(MS + "FusedConv: no activation, no bias", layer[:2])

    dense = [real(2, 3), real(4, 3), real(4)]
    activations: dict[str, dict[str, float]] = {
        "Elu": {"activation_alpha": 0.5},
        "HardSigmoid": {"activation_alpha": 0.1, "activation_beta": 0.4},
        "LeakyRelu": {"activation_alpha": 0.2},
        "Relu": {},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 2.0},
        "Softplus": {},
        "Softsign": {},
        "ThresholdedRelu": {"activation_alpha": 0.5},
    }
    for name, named in activations.items():
        more = {"transB": 1, "alpha": 0.75, "beta": 2.0, **named}
        case(f"{MS}FusedGemm: {name}", dense, activation=name, **more)

    x, weights, bias = tensor(2, 1, 3), tensor(3, 4), tensor(4)
    y = functional.gelu(x @ weights + bias, approximate="tanh")
    torch_case("GemmFastGelu", [x, weights, bias], y)

    product = MS + "FusedMatMul"
    case(product + ": transBatchA", [real(3, 2, 1, 4), real(2, 1, 4, 2)], transBatchA=1)
    both = {"transBatchA": 1, "transBatchB": 1}
    case(product + ": transBatch, transB", [real(3, 2, 4), real(5, 2, 4)], transB=1, **both)
    case(product + ": transBatch, transA", [real(4, 2, 3), real(4, 2, 5)], transA=1, **both)


def diffusion() -> None:
    x, weights, bias = tensor(2, 4, 2, 3), tensor(6, 2, 1, 2), tensor(6)
    y = functional.conv2d(x, weights, bias, padding=(1, 0), groups=2)
    inputs = [channels_last(x), channels_last(weights), bias]
    torch_case("NhwcConv", inputs, channels_last(y), pads=[1, 0, 1, 0], group=2)

    scale, shift, bias = tensor(4), tensor(4), tensor(4)
    normed = functional.group_norm(x, 2, scale, shift, eps=0.1)
    norm = {"groups": 2, "epsilon": 0.1}
    inputs = [x, scale, shift]
    torch_case("GroupNorm: channels first", inputs, normed, activation=0, channels_last=0, **norm)
    y = channels_last(functional.silu(normed))
    torch_case("GroupNorm: SiLU", [channels_last(x), scale, shift], y, activation=1, **norm)
    inputs = [channels_last(x).half(), scale, shift]
    more = {"activation": 1, "tolerance": FLOAT16_TOLERANCE, **norm}
    torch_case("GroupNorm: float16", inputs, y.half(), **more)

    image, per_channel = tensor(2, 4, 2, 3), tensor(2, 4, 1, 1)
    for what, skip, given in (
        ("an image", image, channels_last(image)),
        ("one pixel", per_channel, channels_last(per_channel)),
        ("a matrix", per_channel, per_channel.flatten(1)),
    ):
        total = x + skip + bias[:, None, None]
        y = functional.silu(functional.group_norm(total, 2, scale, shift, eps=0.1))
        inputs = [channels_last(x), scale, shift, given, bias]
        results = [channels_last(y), channels_last(total)]
        torch_case(f"SkipGroupNorm: {what}", inputs, *results, activation=1, **norm)

    tokens, skip = tensor(2, 3, 4), tensor(2, 3, 4)
    torch_case("BiasAdd", [tokens, bias, skip], tokens + bias + skip)
    values, gates = (tokens + bias).chunk(2, dim=-1)
    torch_case("BiasSplitGelu", [tokens, bias], values * functional.gelu(gates))


def packed_attention() -> None:
    def attended(*parts: torch.Tensor) -> torch.Tensor:
        heads_first = [each.transpose(1, 2) for each in parts]
        return functional.scaled_dot_product_attention(*heads_first).transpose(1, 2).flatten(2)

    packed, bias = tensor(2, 3, 2, 3, 2), tensor(3, 2, 2)
    y = attended(*(packed + bias.transpose(0, 1)).unbind(3))
    inputs = [packed, None, None, bias.flatten()]
    torch_case("MultiHeadAttention: all packed, bias", inputs, y, num_heads=2)
    queries, packed = tensor(2, 3, 2, 2), tensor(2, 4, 2, 2, 2)
    y = attended(queries, *packed.unbind(3))
    inputs = [queries.flatten(2), packed]
    torch_case("MultiHeadAttention: keys and values packed", inputs, y, num_heads=2)


def relative_positions() -> None:
    from transformers.models.t5.modeling_t5 import T5Attention

    table = tensor(8, 2)
    stored = table.T.reshape(8, 2)
    offsets = torch.arange(12)[None, :] - torch.arange(12)[:, None]
    for both_ways in (0, 1):
        buckets = T5Attention._relative_position_bucket(offsets, bool(both_ways), 8, 8)
        torch_case(
            f"RelativePositionBias: is_bidirectional {both_ways}",
            [stored, np.int64(12), np.int64(12)],
            table[buckets].permute(2, 0, 1)[None],
            is_bidirectional=both_ways,
            max_distance=8,
        )


FAMILIES: list[Callable[[], None]] = [
    qlinear_ops,
    quantised_transformers,
    quantised_lstm,
    code_blocks,
    fused_layers,
    diffusion,
    packed_attention,
    relative_positions,
]
