"""Time and memory from opening a model to its first result, at 10,000 and 100,000 nodes."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engines import Engine

SIZES = (10, 10_000, 100_000)
MOST_GROWTH = 15  # For ten times the nodes. Caches and sorting make it a little over ten.

Graph = tuple[list[Any], list[Any]]


def weight(name: str, *shape: int) -> Any:
    values = np.random.default_rng(list(name.encode())).uniform(-0.3, 0.3, shape)
    return numpy_helper.from_array(values.astype(np.float32), name)


def chain(count: int) -> Graph:
    """Dense layers, each with weights of its own."""
    nodes, weights = [], []
    for i in range(count // 3):
        weights += [weight(f"w{i}", 8, 8), weight(f"b{i}", 8)]
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            helper.make_node("Tanh", [f"s{i}"], [f"x{i + 1}"]),
        ]
    return nodes, weights


def fan(count: int) -> Graph:
    """Branches that are all alive at once."""
    nodes = [
        helper.make_node("LeakyRelu", ["x0"], [f"y{i}"], alpha=i / count) for i in range(count)
    ]
    return [*nodes, helper.make_node("Concat", [f"y{i}" for i in range(count)], ["y"], axis=0)], []


def mixed(count: int) -> Graph:
    """Every other node on another backend: oneDNN has no float64 Tanh."""
    nodes = [helper.make_node("Cast", ["x0"], ["d0"], to=onnx.TensorProto.DOUBLE)]
    ops = ("Tanh", "Neg")
    return nodes + [
        helper.make_node(ops[i % 2], [f"d{i}"], [f"d{i + 1}"]) for i in range(count)
    ], []


def measure(make: Callable[[int], Graph], count: int) -> tuple[float, float]:
    """Seconds and peak MiB."""
    nodes, weights = make(count)
    given = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [1, 8])
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "g", [given], [result], weights)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file.name)
        feed = {"x0": np.ones((1, 8), np.float32)}
        starts = (Engine("Stepdown", Path(file.name), 1, feed) for _ in range(3))
        return min((each.seconds_to_first, each.mebibytes) for each in starts)


def main() -> int:
    print("| Graph | Seconds | Growth | MiB | Growth |\n|---|---|---|---|---|")
    met = True
    for make in (chain, fan, mixed):
        base, small, large = (np.array(measure(make, count)) for count in SIZES)
        small, large = small - base, large - base
        growth = large / small
        met = met and bool(growth.max() < MOST_GROWTH)
        print(
            f"| {make.__name__} | {small[0]:.2f}, {large[0]:.2f} | {growth[0]:.1f} "
            f"| {small[1]:.0f}, {large[1]:.0f} | {growth[1]:.1f} |",
            flush=True,
        )
    print(f"\nGrowth under {MOST_GROWTH}: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
