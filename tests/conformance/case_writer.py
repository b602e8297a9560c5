"""What the families of cases in op_cases.onnx are written with. make_op_cases.py has the format."""

import os
import zlib
from collections.abc import Sequence
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]

# The sources of expected values. The evaluator is for what ONNX Runtime lacks.
RUNTIME = f"onnxruntime {onnxruntime.__version__}"
EVALUATOR = f"onnx.reference {onnx.__version__}"

MS = "com.microsoft."
FLOAT16_TOLERANCE = 2e-3
FOUR_BITS = (ml_dtypes.int4, ml_dtypes.uint4)

cases: dict[str, bytes] = {}
random = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(3)  # Errors only.


def start_family(name: str) -> None:
    """With a seed for each family, a new case changes the numbers of no other family."""
    seeded = np.random.default_rng(zlib.crc32(name.encode()))
    random.bit_generator.state = seeded.bit_generator.state


def real(*shape: int) -> Array:
    """From -2 to 2, in 64ths, which compress well in the repository."""
    return (random.integers(-128, 129, shape) / 64).astype("f4")


def whole(*shape: int, kind: str = "u1", low: int = 0, high: int = 128) -> Array:
    return np.asarray(random.integers(low, high, shape), kind)


def scales(*shape: int) -> Array:
    return np.asarray(random.uniform(0.01, 0.03, shape), "f4")


def int64(*values: int) -> Array:
    return np.array(values, "i8")


def add_model(
    name: str,
    nodes: Sequence[onnx.NodeProto],
    inputs: dict[str, Array],
    outputs: Sequence[str],
    *,
    opset: int,
    source: str,
    tolerance: float | None = None,
    expected: Sequence[ArrayLike] | None = None,
) -> None:
    """The first input, and any other with two axes or more, is fed. The rest are weights, and so is
    any tensor of four bits. `expected` is for a source that doesn't run ONNX models."""
    fed = {
        key: each
        for i, (key, each) in enumerate(inputs.items())
        if (i == 0 or each.ndim >= 2) and each.dtype not in FOUR_BITS
    }
    graph = helper.make_graph(
        nodes,
        "g",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(each.dtype), None)
            for key, each in fed.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in outputs],
        [numpy_helper.from_array(each, key) for key, each in inputs.items() if key not in fed],
    )
    opsets = [helper.make_opsetid("", opset)]
    if nodes[0].domain:
        opsets.append(helper.make_opsetid(nodes[0].domain, 1))
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    if source == RUNTIME:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, fed)
    elif source == EVALUATOR:
        expected = ReferenceEvaluator(model).run(None, fed)
    assert expected is not None, name

    extras = {f"fed {key}": each for key, each in fed.items()}
    extras |= {f"expected {key}": each for key, each in zip(outputs, expected, strict=True)}
    if tolerance is not None:
        extras["tolerance"] = np.float32(tolerance)
    for key, each in extras.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(each), key))
    label = f"{name} [{source}]"
    assert label not in cases, label
    cases[label] = model.SerializeToString()


def case(
    name: str,
    inputs: Sequence[ArrayLike | None],
    outputs: int | Sequence[str] = 1,
    *,
    opset: int = 21,
    source: str = RUNTIME,
    tolerance: float | None = None,
    expected: Sequence[ArrayLike] | None = None,
    **attributes: Any,
) -> None:
    """`name` is the op, and then perhaps a colon and what is special. None omits an input. An
    attribute that shares its name with a parameter here ends in an underscore."""
    attributes = {key.removesuffix("_"): each for key, each in attributes.items()}
    domain, _, op = name.partition(":")[0].rpartition(".")
    names = ["" if each is None else f"x{i}" for i, each in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    add_model(
        name,
        [helper.make_node(op, names, results, domain=domain or None, **attributes)],
        {key: np.asarray(each) for key, each in zip(names, inputs, strict=True) if key},
        [key for key in results if key],
        opset=opset,
        source=source,
        tolerance=tolerance,
        expected=expected,
    )
