"""The cases of ops.py, in families. Sizes are such that an op outweighs the cost of a call."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from onnx import TensorProto

from ops_case import Case, Weight, case, in_both_layouts, real, tensor, whole

Cases = Iterator[Case]

FEATURES = (1, 64, 56, 56)
PICTURE = (1, 3, 256, 256)
TOKENS = (4, 128, 384)
SOUND = (1, 64, 4000)

ACTIVATIONS = (
    "Abs Atan Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsNaN LeakyRelu Mish Neg Relu "
    "Round Selu Sigmoid Sign Sin Softplus Softsign Tanh"
)


def functions() -> Cases:
    for op in ACTIVATIONS.split():
        yield case(op, real(*FEATURES))
    for op in ("Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Tan"):
        yield case(op, real(*FEATURES, low=0.1, high=1))
    for op, kind in product(("Abs", "Exp", "Sigmoid", "Tanh"), ("f2", "f8")):
        yield case(op, real(*FEATURES, kind=kind))
    yield case("Clip", real(*FEATURES), 0.0, 1.0)
    yield case("Not", tensor(*FEATURES, kind="?"))
    yield from in_both_layouts(case("PRelu", real(*FEATURES), Weight(real(64, 1, 1))))
    for exponent in (2.0, 3.0, 0.5, 1.7):
        yield case("Pow", real(*FEATURES, low=0.1), exponent, note=f"to {exponent}")


def arithmetic() -> Cases:
    others = (FEATURES, (1, 64, 1, 1), (1, 1, 56, 56), (1, 1, 1, 56))
    for op, other in product(("Add", "Div"), others):
        yield from in_both_layouts(case(op, real(*FEATURES), real(*other, low=1, seed=1)))
    ops = ("Add", "Mul", "Div", "Max", "Less", "Equal")
    for op, kind in product(ops, ("f4", "f2", "f8", "i4", "i8")):
        yield case(op, tensor(*TOKENS, kind=kind), tensor(384, kind=kind, seed=1))
    yield case("Mul", real(50000, 4), real(4, seed=1))
    yield case("Sub", real(50000, 2), real(50000, 1, seed=1))
    yield case("Mod", whole(*TOKENS), 7)
    yield case("Sum", real(*TOKENS), real(*TOKENS, seed=1), real(*TOKENS, seed=2))
    for op, kind in (("And", "?"), ("Or", "?"), ("BitwiseAnd", "i4")):
        yield case(op, tensor(*TOKENS, kind=kind), tensor(*TOKENS, kind=kind, seed=1))
    for kind in ("f4", "i8"):
        x = tensor(*TOKENS, kind=kind)
        yield case("Where", tensor(*TOKENS, kind="?"), x, tensor(*TOKENS, kind=kind, seed=1))
        yield case("Where", tensor(4, 1, 384, kind="?"), x, Weight(np.zeros((), kind)))


def casts() -> Cases:
    kinds = {
        "f2": TensorProto.FLOAT16,
        "f8": TensorProto.DOUBLE,
        "u1": TensorProto.UINT8,
        "i4": TensorProto.INT32,
        "i8": TensorProto.INT64,
        "?": TensorProto.BOOL,
    }
    for kind, number in kinds.items():
        yield case("Cast", real(*TOKENS, low=0, high=100), to=number)
        yield case("Cast", tensor(*TOKENS, kind=kind), to=TensorProto.FLOAT)
    yield case("Cast", whole(*TOKENS), to=TensorProto.INT32)


def movement() -> Cases:
    for shape, perm in (
        (FEATURES, [0, 2, 3, 1]),
        ((1, 56, 56, 64), [0, 3, 1, 2]),
        ((1, 256, 256, 3), [0, 3, 1, 2]),
        (PICTURE, [0, 2, 3, 1]),
        ((4, 128, 6, 64), [0, 2, 1, 3]),
        ((512, 512), [1, 0]),
    ):
        for kind in ("f4", "u1"):
            yield case("Transpose", tensor(*shape, kind=kind), perm=perm)
    x = real(*FEATURES)
    for axis in (1, 2, 3):
        yield from in_both_layouts(case("Concat", x, real(*FEATURES, seed=1), axis=axis))
        yield from in_both_layouts(case("Split", x, outputs=2, axis=axis, num_outputs=2))
        for step in (2, -1):
            start, end = (0, 99) if step > 0 else (-1, -99)
            note = f"axis {axis} by {step}"
            yield from in_both_layouts(case("Slice", x, [start], [end], [axis], [step], note=note))
    yield case("Concat", *(real(50000, 1, seed=i) for i in range(4)), axis=1)
    for mode in ("constant", "reflect", "edge"):
        yield from in_both_layouts(case("Pad", x, [0, 0, 2, 2, 0, 0, 2, 2], mode=mode))
    yield case("Expand", real(4, 1, 384), TOKENS)
    yield case("Expand", real(4, 128, 1), TOKENS)
    yield case("Tile", real(1, 64, 28, 28), [1, 1, 2, 2])
    yield case("Trilu", real(4, 256, 256))
    yield from in_both_layouts(case("SpaceToDepth", x, blocksize=2))
    for mode in ("DCR", "CRD"):
        yield from in_both_layouts(case("DepthToSpace", x, blocksize=2, mode=mode))


def indexing() -> Cases:
    yield case("Gather", Weight(real(8000, 384)), whole(4, 128, high=8000), note="of a table")
    for axis in (1, 2, 3):
        yield from in_both_layouts(case("Gather", real(*FEATURES), whole(48, high=56), axis=axis))
    yield case("Gather", real(20000, 4), whole(20000, high=20000))
    yield case("Gather", real(50000, 4), 2, axis=1, note="one column")
    for kind in ("f4", "i8", "u1"):
        yield case("Gather", tensor(100000, kind=kind), whole(100000, high=100000))
    for axis, kind in product((0, 1, 2), ("i8", "i4")):
        indices = whole(*TOKENS, kind=kind, high=TOKENS[axis])
        yield case("GatherElements", real(*TOKENS), indices, axis=axis, note=f"by {indices.dtype}")
    for axis, reduction in product((0, 1, 2), ("none", "add")):
        indices, updates = whole(*TOKENS, high=TOKENS[axis]), real(*TOKENS, seed=1)
        yield case(
            "ScatterElements", real(*TOKENS), indices, updates, axis=axis, reduction=reduction
        )
    for depth, count in ((1, 64), (2, 2000), (3, 50000)):
        x, tuples = real(64, 64, 64), whole(count, depth, high=64)
        updates = real(count, *x.shape[depth:], seed=1)
        yield case("GatherND", x, tuples)
        for reduction in ("none", "add"):
            yield case("ScatterND", x, tuples, updates, reduction=reduction)
    yield case("GatherND", real(*TOKENS), whole(4, 200, 1, high=128), batch_dims=1)
    yield case("OneHot", whole(512, high=400), 400, [0.0, 1.0])


def searching() -> Cases:
    shape: tuple[int, ...]
    for shape, axis, counts in (
        ((1, 120000), 1, (1, 100, 2000)),
        ((64, 1000), 1, (1, 5, 1000)),
        ((8400, 80), 1, (1, 5)),
        ((1, 80, 8400), 1, (1, 5)),
    ):
        for k in counts:
            yield case("TopK", real(*shape), [k], outputs=2, axis=axis, note=f"k={k}")
    yield case("TopK", real(1, 120000), [100], outputs=2, largest=0)
    yield case("TopK", np.sort(real(1, 120000)), [100], outputs=2, note="ascending")
    for kind in ("f8", "i8", "i4"):
        yield case("TopK", tensor(64, 1000, kind=kind), [10], outputs=2)
    for classes, count, most, least in (
        (1, 4000, 4000, 0),
        (80, 8400, 100, 0.99),
        (20, 1000, 50, 0),
    ):
        corner = real(1, count, 2, low=0, high=600)
        boxes = np.concatenate([corner, corner + real(1, count, 2, low=20, high=200, seed=1)], 2)
        scores = real(1, classes, count, low=0, high=1)
        yield case("NonMaxSuppression", boxes, scores, [most], [0.5], [float(least)])
    for shape, share in product(((200000,), (500, 400)), (0.01, 0.5)):
        flags = real(*shape, low=0, high=1) < share
        yield case("NonZero", flags, note=f"{share:.0%} true")
    yield case("NonZero", np.maximum(real(500, 400), 0))
    yield case("Compress", real(200000), tensor(200000, kind="?"))
    yield case("Compress", real(4000, 64), tensor(4000, kind="?"), axis=0)
    yield case("Unique", whole(20000, high=1000), outputs=4)


def reductions() -> Cases:
    x = real(*FEATURES)
    for op, axes in product(
        ("ReduceSum", "ReduceMean", "ReduceMax"), ([1], [2], [3], [2, 3], [1, 3])
    ):
        yield from in_both_layouts(case(op, x, axes, note=f"axes {axes}"))
    for op, axis in product(("ReduceMin", "ReduceL1", "ReduceL2", "ReduceLogSumExp"), (1, 2)):
        yield case(op, real(*TOKENS), [axis], note=f"axis {axis}")
    yield case("ReduceProd", real(*TOKENS, low=0.9, high=1.1), [2])
    for op in ("ReduceSum", "ReduceMax"):
        yield case(op, x, note="all axes")
        yield case(op, real(50000, 4), [1], note="axis 1")
        yield case(op, real(50000, 4), [0], note="axis 0")
        for kind, axis in product(("f2", "f8", "i4", "i8"), (1, 2)):
            yield case(op, tensor(*TOKENS, kind=kind), [axis], note=f"axis {axis}")
    for axis in (1, 2, 3):
        yield from in_both_layouts(case("ArgMax", x, axis=axis))
        yield from in_both_layouts(case("CumSum", x, axis, note=f"axis {axis}"))
    for shape in ((4, 50000), (50000, 4)):
        yield case("ArgMax", real(*shape), axis=1)
    yield case("ArgMin", real(*TOKENS), axis=2)
    yield case("ArgMax", whole(*TOKENS, kind="i4"), axis=2)
    yield case("CumSum", whole(*TOKENS), 2)
    yield case("CumSum", real(1, 24000, 9), 1)


def norms() -> Cases:
    x, scale, shift = real(*FEATURES), Weight(real(64, low=1)), Weight(real(64, seed=1))
    for op in ("Softmax", "LogSoftmax"):
        for axis in (1, 2, 3):
            yield from in_both_layouts(case(op, x, axis=axis))
        for shape in ((4, 50000), (50000, 4)):
            yield case(op, real(*shape))
    for kind in ("f4", "f2"):
        row = Weight(real(384, kind=kind))
        yield case("LayerNormalization", real(*TOKENS, kind=kind), row, row)
    for image in (x, real(*SOUND)):
        yield from in_both_layouts(case("InstanceNormalization", image, scale, shift))
    yield from in_both_layouts(case("GroupNormalization", x, scale, shift, num_groups=8))
    yield from in_both_layouts(case("BatchNormalization", x, scale, shift, shift, scale))
    yield from in_both_layouts(case("LpNormalization", x, axis=1))
    yield from in_both_layouts(case("LRN", x, size=5))


def pooling() -> Cases:
    windows = ((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (13, 1, 6), (31, 1, 15))
    for op, (size, stride, pad) in product(("MaxPool", "AveragePool"), windows):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        yield from in_both_layouts(Case(op, [real(*FEATURES)], window))
        if size in (3, 31):
            yield Case(op, [real(1, 1, 256, 256)], window)
            yield Case(op, [real(*PICTURE)], window)
    for op in ("MaxPool", "AveragePool"):
        yield from in_both_layouts(case(op, real(*SOUND), kernel_shape=[4], strides=[2]))
        yield case(op, real(1, 1, 100000), kernel_shape=[25])
        volume = real(1, 16, 16, 32, 32)
        yield from in_both_layouts(case(op, volume, kernel_shape=[2] * 3, strides=[2] * 3))
        for shape in (FEATURES, (1, 2048, 7, 7)):
            yield from in_both_layouts(case(f"Global{op}", real(*shape)))
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield case("MaxPool", real(*FEATURES), outputs=2, note="with indices", **halving)
    yield case("MaxPool", tensor(*FEATURES, kind="u1"), **halving)
    yield case("LpPool", real(*FEATURES), **halving)


def resizing() -> Cases:
    for shape, mode, scale in product(
        (FEATURES, PICTURE), ("nearest", "linear", "cubic"), (2, 0.4)
    ):
        scales = [1.0, 1.0, scale, scale]
        note = f"by {scale}"
        yield from in_both_layouts(case("Resize", real(*shape), None, scales, mode=mode, note=note))
        if mode != "nearest" and scale < 1:
            yield from in_both_layouts(
                case("Resize", real(*shape), None, scales, mode=mode, antialias=1, note=note)
            )
    doubling = [1.0, 1.0, 2.0, 2.0]
    as_pytorch: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    yield from in_both_layouts(case("Resize", real(*FEATURES), None, doubling, **as_pytorch))
    photo, sizes = real(1, 3, 720, 1280), [1, 3, 224, 224]
    yield case("Resize", photo, None, None, sizes, mode="linear", antialias=1, note="to 224")
    for mode in ("nearest", "linear"):
        yield case("Resize", real(1, 9, 200), None, [1.0, 1.0, 300.0], mode=mode, note="by 300")
        yield case("Resize", tensor(*PICTURE, kind="u1"), None, doubling, mode=mode, tolerance=0.02)
    volume = real(1, 8, 16, 32, 32)
    yield from in_both_layouts(case("Resize", volume, None, [*doubling, 2.0], mode="linear"))


def sampling() -> Cases:
    for shape, mode in product((FEATURES, PICTURE), ("nearest", "linear", "cubic")):
        grid = real(1, *shape[2:], 2, low=-1.1, high=1.1, seed=1)
        yield from in_both_layouts(
            case("GridSample", real(*shape), grid, mode=mode, tolerance=1e-3)
        )
    for padding in ("border", "reflection"):
        grid = real(1, 56, 56, 2, low=-1.1, high=1.1, seed=1)
        yield case("GridSample", real(*FEATURES), grid, padding_mode=padding)
    yield case("GridSample", real(8, 32, 40, 40), real(8, 300, 4, 2, low=-1, high=1))
    yield case("GridSample", real(1, 4, 24, 24, 24), real(1, 24, 24, 24, 3, low=-1, high=1))
    for count, samples, mode in ((100, 2, "avg"), (100, 0, "avg"), (100, 2, "max"), (4, 2, "avg")):
        corner = real(count, 2, low=0, high=36)
        boxes = np.concatenate([corner, corner + real(count, 2, low=4, high=20, seed=1)], 1)
        bins = {"output_height": 7, "output_width": 7, "sampling_ratio": samples, "mode": mode}
        inputs = [real(1, 256, 56, 56), boxes, whole(count, high=1)]
        yield from in_both_layouts(Case("RoiAlign", inputs, bins))
    yield case("AffineGrid", real(4, 2, 3), [4, 3, 128, 128])


def signals() -> Cases:
    for rows, length in ((64, 512), (64, 400), (64, 509), (1, 16384), (1, 10007)):
        # ONNX Runtime's own error grows with a length that is no power of two.
        yield case("DFT", real(rows, length, 1), onesided=1, tolerance=1e-2)
        yield case("DFT", real(rows, length, 2), inverse=1, tolerance=1e-2)
    for length, step in ((20, 5), (400, 160), (1024, 256)):
        window = Weight(real(length))
        yield case("STFT", real(1, 24000, 1), step, window, note=f"of {length}", tolerance=1e-3)
    for op in ("RandomNormalLike", "RandomUniformLike"):
        yield case(op, real(*SOUND), tolerance=None)


def products() -> Cases:
    for rows, kind in product((1, 128), ("f4", "f2", "f8", "i4", "i8")):
        a, b = tensor(rows, 384, kind=kind), tensor(384, 512, kind=kind, seed=1)
        yield case("MatMul", a, Weight(b), note="by weights")
        yield case("MatMul", a, b)
    for kind in ("f4", "f8"):
        yield case("MatMul", real(24, 128, 64, kind=kind), real(24, 64, 128, kind=kind))
        yield case("MatMul", real(5000, 4, 4, kind=kind), real(5000, 4, 4, kind=kind))
        yield case("MatMul", real(1024, 512, kind=kind), real(512, 1, kind=kind))
        a, b, bias = (real(*shape, kind=kind) for shape in ((128, 384), (512, 384), (512,)))
        yield case("Gemm", a, Weight(b), Weight(bias), transB=1)
    queries = real(4, 128, 6, 64)
    yield case("Einsum", queries, queries, equation="bqhd,bkhd->bhqk")


def convolutions() -> Cases:
    for shape, outputs, size, stride, group in (
        (FEATURES, 64, 3, 1, 1),
        (FEATURES, 128, 1, 1, 1),
        (FEATURES, 64, 3, 1, 64),
        (FEATURES, 64, 7, 1, 64),
        (FEATURES, 64, 3, 2, 8),
        (PICTURE, 32, 3, 2, 1),
        (SOUND, 64, 7, 1, 1),
        ((1, 16, 8, 28, 28), 16, 3, 1, 1),
    ):
        axes = len(shape) - 2
        weights = Weight(real(outputs, shape[1] // group, *[size] * axes))
        window = {"strides": [stride] * axes, "pads": [size // 2] * 2 * axes, "group": group}
        yield from in_both_layouts(Case("Conv", [real(*shape), weights], window, note=f"of {size}"))
    for shape, size, stride, group in ((FEATURES, 2, 2, 1), (FEATURES, 4, 2, 64), (SOUND, 8, 4, 1)):
        axes = len(shape) - 2
        inputs = (real(*shape), Weight(real(64, 1 if group > 1 else 32, *[size] * axes)))
        window = {"strides": [stride] * axes, "group": group}
        yield from in_both_layouts(Case("ConvTranspose", inputs, window, note=f"of {size}"))
    x, w = bytes_of(*FEATURES, kind="u1"), Weight(bytes_of(64, 64, 3, 3, kind="i1"))
    yield case("ConvInteger", x, w, zero_of("u1"))
    scaled = (0.02, zero_of("u1"), w, 0.01, Weight(np.int8(0)), 3.0, zero_of("u1"))
    yield from in_both_layouts(case("QLinearConv", x, *scaled, tolerance=0.01))


def bytes_of(*shape: int, kind: str, seed: int = 0) -> np.ndarray[Any, Any]:
    """Signed ones have 7 bits, or ONNX Runtime's products would saturate without VNNI."""
    low, high = (-64, 64) if kind == "i1" else (0, 256)
    return whole(*shape, kind=kind, low=low, high=high, seed=seed)


def zero_of(kind: str, *shape: int) -> Weight:
    middle = 0 if kind == "i1" else 128
    return Weight(whole(*shape, kind=kind, low=middle + 1, high=middle + 9))


def quantised() -> Cases:
    for rows, (left, right) in product((1, 128), (("u1", "i1"), ("u1", "u1"), ("i1", "i1"))):
        a, b = bytes_of(rows, 768, kind=left), bytes_of(768, 768, kind=right, seed=1)
        note = f"by {b.dtype} weights"
        yield case("MatMulInteger", a, Weight(b), note=note)
        zeros = (zero_of(left), zero_of(right, 768))
        yield case("MatMulInteger", a, Weight(b), *zeros, note=f"{note}, with zero points")
        yield case("MatMulInteger", a, b, zero_of(left), zero_of(right), note=f"by {b.dtype}")
    a, b = bytes_of(12, 128, 64, kind="u1"), bytes_of(12, 64, 128, kind="u1")
    zero = zero_of("u1")
    yield case("MatMulInteger", a, b, zero, zero)
    yield case("QLinearMatMul", a, 0.02, zero, b, 0.02, zero, 0.5, zero, tolerance=0.01)
    weights, no_zero = Weight(bytes_of(768, 768, kind="i1")), Weight(np.int8(0))
    for rows in (1, 128):
        a = bytes_of(rows, 768, kind="u1")
        yield case(
            "QLinearMatMul", a, 0.02, zero, weights, 0.01, no_zero, 1.0, zero, tolerance=0.01
        )
        yield case("com.microsoft.DynamicQuantizeMatMul", real(rows, 768), weights, 0.01)
    yield case("DynamicQuantizeLinear", real(*TOKENS), outputs=3, tolerance=0.01)
    for scale, zeros_shape in (
        (real(low=0.02, high=0.03), ()),
        (real(64, low=0.02, high=0.03), (64,)),
    ):
        parameters = (Weight(scale), zero_of("u1", *zeros_shape))
        note = "by channel" if zeros_shape else ""
        x, y = real(*FEATURES), bytes_of(*FEATURES, kind="u1")
        yield case("QuantizeLinear", x, *parameters, note=note, tolerance=0.01)
        yield case("DequantizeLinear", y, *parameters, note=note)


def recurrent() -> Cases:
    for steps, batch, hidden in ((50, 1, 256), (50, 8, 128), (200, 1, 64)):
        x = real(steps, batch, hidden)
        layer: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional"}
        for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
            weights = Weight(real(2, gates * hidden, hidden, low=-0.05, high=0.05))
            yield case(op, x, weights, weights, **layer)
        weights = Weight(bytes_of(2, hidden, 4 * hidden, kind="i1"))
        scaled = ([4e-4, 4e-4], Weight(np.zeros(2, "i1"))) * 2
        inputs = (x, weights, weights, None, None, None, None, None, *scaled)
        yield case("com.microsoft.DynamicQuantizeLSTM", *inputs, tolerance=0.02, **layer)


FAMILIES: list[Callable[[], Cases]] = [
    functions,
    arithmetic,
    casts,
    movement,
    indexing,
    searching,
    reductions,
    norms,
    pooling,
    resizing,
    sampling,
    signals,
    products,
    convolutions,
    quantised,
    recurrent,
]
