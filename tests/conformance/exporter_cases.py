"""Cases of what exporters write besides the usual ops: sequences, optionals, and older forms."""

import numpy as np
import onnx.parser
from case_writer import RUNTIME, Array, add_model, case, int64, real
from numpy.typing import ArrayLike


def graph_case(name: str, text: str, *, opset: int = 18, **given: ArrayLike) -> None:
    """`text` is nodes in ONNX's syntax. The outputs are the tensors whose names start with y."""
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    outputs = [each for node in nodes for each in node.output if each.startswith("y")]
    inputs: dict[str, Array] = {key: np.asarray(each) for key, each in given.items()}
    add_model(name, nodes, inputs, outputs, opset=opset, source=RUNTIME)


# A position that is a constant lets Stepdown rewrite a sequence away. One that is computed doesn't.
POSITIONS = {"constant": "", "computed": "minus = Neg(given) at = Neg(minus)"}


def with_each_position(name: str, text: str, at: int, **given: ArrayLike) -> None:
    for kind, prelude in POSITIONS.items():
        position = {"given" if prelude else "at": at}
        graph_case(f"{name}, at a {kind} position", f"{prelude} {text}", **given, **position)


def split_sequences() -> None:
    x = real(2, 5)
    take = "y = SequenceAt(s, at) y_length = SequenceLength(s)"
    for name, split in {
        "ones": "SplitToSequence<axis=1>(x)",
        "ones without the axis": "SplitToSequence<axis=-1, keepdims=0>(x)",
    }.items():
        with_each_position(f"SplitToSequence: {name}", f"s = {split} {take}", -2, x=x)
    for name, (keeps, sizes) in {
        "a shorter last part": (1, np.int64(2)),
        "a split of 1 without the axis": (0, np.int32(1)),
        "sizes": (0, int64(4, 0, 1)),
    }.items():
        split = f"SplitToSequence<axis=1, keepdims={keeps}>(x, sizes)"
        with_each_position(f"SplitToSequence: {name}", f"s = {split} {take}", 2, x=x, sizes=sizes)
    graph_case(
        "ConcatFromSequence: of a split",
        "s = SplitToSequence<axis=1, keepdims=0>(x) y = ConcatFromSequence<axis=0, new_axis=1>(s)",
        x=x,
    )


def edited_sequences() -> None:
    a, b, c = real(2, 3), real(2, 1), real(2, 2)
    start = "s = SequenceConstruct(a, b)"
    join = "y = ConcatFromSequence<axis=-1>(t) y_length = SequenceLength(t)"
    for at in (-2, 1, 2):
        text = f"{start} t = SequenceInsert(s, c, at) {join}"
        with_each_position(f"SequenceInsert: {at}", text, at, a=a, b=b, c=c)
    for at in (-2, 1):
        text = f"{start} t = SequenceErase(s, at) {join}"
        with_each_position(f"SequenceErase: {at}", text, at, a=a, b=b)
    with_each_position("SequenceAt: of a list", f"{start} y = SequenceAt(s, at)", -1, a=a, b=b)
    graph_case(
        "SequenceEmpty: appended to, and cut short",
        """s0 = SequenceEmpty() s1 = SequenceInsert(s0, a) s2 = SequenceInsert(s1, b)
        s3 = SequenceInsert(s2, a) s4 = SequenceErase(s3)
        y = ConcatFromSequence<axis=-1, new_axis=1>(s4) y_length = SequenceLength(s0)""",
        a=a,
        b=real(2, 3),
    )


def sequences_in_control_flow() -> None:
    x = real(3, 2)
    graph_case(
        "Loop: adds to a sequence",
        """rows = SplitToSequence(x) count = SequenceLength(rows) none = SequenceEmpty()
        all = Loop(count, "", none) <body = b (int64 i, bool go, seq(float[]) before)
            => (bool more, seq(float[]) after) {
          more = Identity(go) row = SequenceAt(rows, i) square = Mul(row, row)
          after = SequenceInsert(before, square) }>
        y = ConcatFromSequence<axis=1>(all)""",
        x=x,
    )
    for condition in (False, True):
        graph_case(
            f"If: gives a sequence and a tensor, {condition}",
            """s, y0 = If(condition) <
              then_branch = t () => (seq(float[]) one, float[] r) {
                one = SequenceConstruct(x) r = Relu(x) },
              else_branch = e () => (seq(float[]) two, float[] n) {
                n = Neg(x) two = SequenceConstruct(n, x) }>
            same = Identity(s) y1 = ConcatFromSequence<axis=0>(same)""",
            x=x,
            condition=condition,
        )
    graph_case(
        "SequenceMap: two sequences and a tensor",
        """s = SplitToSequence(x, sizes) t = SplitToSequence(w, sizes)
        sums, counts = SequenceMap(s, t, bias) <body = b (float[] p, float[] q, float[] r)
            => (float[] sum, int64[] shape) { pq = Mul(p, q) sum = Add(pq, r) shape = Shape(p) }>
        y0 = ConcatFromSequence<axis=0>(sums) y1 = ConcatFromSequence<axis=0>(counts)""",
        x=x,
        w=real(3, 2),
        bias=real(2),
        sizes=int64(2, 1),
    )


def optionals() -> None:
    x = real(2, 2)
    graph_case(
        "Optional: a tensor",
        "o = Optional(x) y0 = OptionalGetElement(o) y1 = OptionalHasElement(o)",
        x=x,
    )
    graph_case(
        "Optional: a sequence",
        """s = SequenceConstruct(x, x) o = Optional(s) t = OptionalGetElement(o)
        y0 = ConcatFromSequence<axis=0>(t) y1 = OptionalHasElement(o)""",
        x=x,
    )
    for condition in (False, True):
        graph_case(
            f"Optional: from an If, {condition}",
            """o = If(condition) <
              then_branch = t () => (optional(float[]) full) { n = Neg(x) full = Optional(n) },
              else_branch = e () => (optional(float[]) none) {
                none = Optional<type: type_proto = float[]>() }>
            y0 = OptionalHasElement(o)
            y1 = If(y0) <then_branch = t () => (float[] held) { held = OptionalGetElement(o) },
                         else_branch = e () => (float[] other) { other = Relu(x) }>""",
            x=x,
            condition=condition,
        )


def loops_of_no_trips() -> None:
    graph_case(
        "Loop: no trips",
        """y = Loop(count, "") <body = b (int64 i, bool go) => (bool more, float[] row) {
          more = Identity(go) row = Gather(table, i) }>""",
        count=0,
        table=real(3),
    )


def experimental_ops() -> None:
    x = real(2, 3, 4, 5)
    case("Affine", [x], opset=8, alpha=0.5, beta=2.0)
    case("Crop", [x], opset=8, border=[2, 1, 1, 0])
    case("Crop: scale", [x], opset=8, border=[1, 2, 0, 0], scale=[2, 3])
    case("DynamicSlice", [x, int64(1), int64(-1), int64(3)], opset=9)
    case("ImageScaler", [x], opset=8, scale=0.5, bias=[1.0, 2.0, 3.0])
    case("ParametricSoftplus", [x], opset=8, alpha=0.5, beta=2.0)
    case("Scale", [x], opset=8, scale=0.5)
    case("ScaledTanh", [x], opset=8, alpha=0.5, beta=2.0)
    case("MeanVarianceNormalization: across channels", [x], opset=8, across_channels=1)
    case("MeanVarianceNormalization: only the mean", [x], opset=8, normalize_variance=0)


def old_forms() -> None:
    x = real(2, 3, 2)
    statistics = [real(3, 2), real(3, 2), real(3, 2), abs(real(3, 2)) + 1]
    case("BatchNormalization: per element", [x, *statistics], opset=7, spatial=0)
    case("ReduceSum: an axis twice", [x], opset=11, axes=[1, 1])
    case("Squeeze: an axis twice", [real(1, 2)], opset=11, axes=[0, 0])
    case("Relu: a tool's note", [x], **{"__shape": [2, 3, 2]})


FAMILIES = [
    split_sequences,
    edited_sequences,
    sequences_in_control_flow,
    optionals,
    loops_of_no_trips,
    experimental_ops,
    old_forms,
]
