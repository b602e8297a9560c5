"""Ops that the program supplies. custom_ops.cpp calls the adapters here."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepdown._arrays import BFLOAT16, DTYPES, from_tensor, to_tensor

# An element type's number, and a shape.
OutputType = tuple[int, list[int]]
RawInputs = list[tuple[int, list[int], NDArray[np.uint8]] | None]
RawAttributes = list[tuple[bytes, Any]]

NUMBERS = {dtype: number for number, dtype in DTYPES.items() if number != BFLOAT16}


@dataclass(frozen=True)
class CustomOp:
    """A shape function and a kernel for the nodes of one domain and name.

    Both get a node's inputs as read-only arrays, with None for one that is left out, and its
    attributes by keyword. One that has a parameter `output_count` gets that too. For each output,
    `shapes` returns `(dtype, shape)` or an array that is like it, and `kernel` returns an array.
    Several go in a list or a tuple. docs/custom-ops.md has the rules.
    """

    __module__ = "stepdown"

    domain: str
    name: str
    shapes: Callable[..., object]
    kernel: Callable[..., object]

    def __post_init__(self) -> None:
        if not (isinstance(self.domain, str) and isinstance(self.name, str)):
            raise TypeError("A custom op's domain and name are strings.")
        if not (callable(self.shapes) and callable(self.kernel)):
            raise TypeError("A custom op's `shapes` and `kernel` are functions.")


def attribute_value(raw: Any) -> Any:
    if isinstance(raw, bytes):
        return raw.decode(errors="surrogateescape")
    if isinstance(raw, list):
        return [attribute_value(each) for each in raw]
    if isinstance(raw, tuple):
        number, shape, data = raw
        return from_tensor(number, shape, np.frombuffer(data, np.uint8))
    return raw


def arrays_of(inputs: RawInputs) -> list[NDArray[Any] | None]:
    return [None if each is None else from_tensor(*each) for each in inputs]


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def is_dtype_and_shape(value: object) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return not is_array(value[0]) and not isinstance(value[0], tuple | list)


def is_bare_shape(value: object) -> bool:
    return isinstance(value, tuple) and len(value) > 0 and all(type(each) is int for each in value)


def type_number(dtype: Any) -> int:
    if dtype is None:  # To NumPy, that is float64.
        raise TypeError("An output's dtype is None.")
    if str(dtype) == "bfloat16" or np.dtype(dtype).name == "bfloat16":
        return BFLOAT16
    if np.dtype(dtype) not in NUMBERS:
        raise TypeError(f"An output can't be of {np.dtype(dtype)}, which Stepdown doesn't have.")
    return NUMBERS[np.dtype(dtype)]


def output_type(described: Any) -> OutputType:
    if is_array(described):
        return type_number(described.dtype), list(described.shape)
    if not is_dtype_and_shape(described):
        raise TypeError(f"An output is (dtype, shape) or an array, and not {described!r}.")
    dtype, shape = described
    sizes = [operator.index(size) for size in shape]
    return type_number(dtype), np.array(sizes, np.int64).tolist()  # Raises if one is too large.


def checked_elements(index: int, result: Any, described: OutputType) -> NDArray[np.uint8]:
    number, shape = described
    if not is_array(result):
        raise TypeError(f"Output {index} is a {type(result).__name__}, and not a NumPy array.")
    is_bfloat16 = number == BFLOAT16 and result.dtype.name == "bfloat16"
    if (result.dtype != DTYPES[number] and not is_bfloat16) or result.shape != tuple(shape):
        raise ValueError(
            f"Output {index} is {result.dtype} of shape {result.shape}, but the shape function "
            f"gave {DTYPES[number]} of shape {tuple(shape)}."
        )
    return to_tensor(f"output {index}", np.asarray(result), number)[2]


class NodeFunction:
    """One of an op's two functions, with the keywords that it takes."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        try:
            self.takes_output_count = "output_count" in inspect.signature(function).parameters
        except ValueError:  # Many that are written in C have no signature.
            self.takes_output_count = False

    def __call__(self, arrays: list[Any], attributes: RawAttributes, output_count: int) -> Any:
        keywords: dict[str, Any] = {}
        for name, raw in attributes:  # A function's defaults follow what its caller gave.
            keywords.setdefault(attribute_value(name), attribute_value(raw))
        if self.takes_output_count:
            keywords["output_count"] = output_count
        return self.function(*arrays, **keywords)


class Adapter:
    """Between the library's tensors and one op's functions. What it raises fails the run."""

    def __init__(self, op: CustomOp) -> None:
        self.shapes = NodeFunction(op.shapes)
        self.kernel = NodeFunction(op.kernel)

    def describe(
        self, inputs: RawInputs, attributes: RawAttributes, output_count: int
    ) -> list[OutputType]:
        arrays = arrays_of(inputs)
        result = self.shapes(arrays, attributes, output_count)
        if is_bare_shape(result):
            raise TypeError(
                f"An output is (dtype, shape) or an array, and {result!r} lacks its dtype."
            )
        is_several = isinstance(result, tuple | list) and not is_dtype_and_shape(result)
        described = result if is_several else [result]

        def type_of(output: object) -> OutputType:
            # An input stands for its own type, which may be a bfloat16 that its array can't show.
            for array, raw in zip(arrays, inputs, strict=True):
                if raw is not None and output is array:
                    return raw[:2]
            return output_type(output)

        return [type_of(each) for each in described]

    def compute(
        self, inputs: RawInputs, attributes: RawAttributes, described: list[OutputType]
    ) -> list[NDArray[np.uint8]]:
        result = self.kernel(arrays_of(inputs), attributes, len(described))
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) != len(described):
            raise ValueError(f"It gave {len(results)} outputs, but the node has {len(described)}.")
        return [checked_elements(i, each, described[i]) for i, each in enumerate(results)]
