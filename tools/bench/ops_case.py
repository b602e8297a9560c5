"""A model of one op, and the tensors that such cases are written with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Feed = dict[str, Array]


@dataclass(frozen=True)
class Weight:
    """An input that is part of the model. Anything but an array counts as one too."""

    values: ArrayLike


Input = Array | Weight | int | float | Sequence[float] | None


@cache
def real(*shape: int, kind: str = "f4", low: float = -2, high: float = 2, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(kind)


@cache
def whole(*shape: int, kind: str = "i8", low: int = 0, high: int = 100, seed: int = 0) -> Array:
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape), kind)


def tensor(*shape: int, kind: str, seed: int = 0) -> Array:
    if kind == "?":
        return whole(*shape, kind=kind, high=2, seed=seed)
    if kind.startswith("f"):
        return real(*shape, kind=kind, seed=seed)
    return whole(*shape, kind=kind, low=1, seed=seed)


def constant_of(given: Input) -> Array:
    if isinstance(given, Weight):
        return np.asarray(given.values)
    values = np.asarray(given)
    return values.astype("f4") if values.dtype.kind == "f" else values


def to_channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


@dataclass(frozen=True)
class Case:
    op: str  # After its domain, if it has one.
    inputs: Sequence[Input]
    attributes: dict[str, Any]
    outputs: int = 1
    note: str = ""
    tolerance: float | None = 1e-4  # Of the largest output. Random numbers have none.
    channels_last: bool = False

    @property
    def name(self) -> str:
        return self.op.rpartition(".")[2]

    def description(self) -> str:
        fed = [each for each in self.inputs if isinstance(each, np.ndarray)]
        shapes = " ".join("x".join(map(str, each.shape)) for each in fed[:3])
        attributes = " ".join(f"{key}={value}" for key, value in self.attributes.items())
        layout = "channels last" if self.channels_last else ""
        parts = (f"{fed[0].dtype} {shapes}", attributes, self.note, layout)
        return "; ".join(part for part in parts if part)

    def feed(self) -> Feed:
        """Row-major, as ONNX has them."""
        return {f"x{i}": x for i, x in enumerate(self.inputs) if isinstance(x, np.ndarray)}

    def model(self, feed: Feed, turned: Sequence[str] = (), rank: int = 0) -> bytes:
        """The inputs and outputs in `turned` have this rank, and their channels last. Transposes
        stand between them and the op, which Stepdown takes for views that cost nothing."""
        inputs = ["" if each is None else f"x{i}" for i, each in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        before, after = [], []
        for name in turned:
            if name in feed:
                perm = to_channels_first(rank)
                before.append(helper.make_node("Transpose", [name], [f"{name}'"], perm=perm))
            else:
                perm = to_channels_last(rank)
                after.append(helper.make_node("Transpose", [f"{name}'"], [name], perm=perm))
        domain = self.op.rpartition(".")[0]
        node = helper.make_node(
            self.name,
            [f"{name}'" if name in turned else name for name in inputs],
            [f"{name}'" if name in turned else name for name in outputs],
            domain=domain or None,
            **self.attributes,
        )
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        weights = [
            numpy_helper.from_array(constant_of(each), name)
            for name, each in zip(inputs, self.inputs, strict=True)
            if name and name not in feed
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([*before, node, *after], "case", ports, results, weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())


def case(
    op: str,
    *inputs: Input,
    outputs: int = 1,
    note: str = "",
    tolerance: float | None = 1e-4,
    **attributes: Any,
) -> Case:
    return Case(op, inputs, attributes, outputs, note, tolerance)


def in_both_layouts(row_major: Case) -> Iterator[Case]:
    """The second is as the op meets its inputs after a convolution."""
    yield row_major
    yield replace(row_major, channels_last=True)
