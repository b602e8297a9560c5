"""Between Python's arrays and the library's tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepdown._reasons import Error

BFLOAT16 = 16
# By ONNX's numbers. NumPy has no bfloat16, so float32 stands in for it.
NAMES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
DTYPES = {
    number: np.dtype(name) for number, name in (NAMES | {12: "u4", 13: "u8", 16: "f4"}).items()
}

Tensor = tuple[int, tuple[int, ...], NDArray[np.uint8]]
# The arguments of make_port.
RawPort = tuple[bytes, int, list[int] | None, list[str]]


@dataclass(frozen=True)
class Port:
    """An input or output as the model declares it. A free size is its name, or None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


def make_port(name: bytes, number: int, shape: list[int] | None, axes: list[str]) -> Port:
    sizes = None
    if shape is not None:
        sizes = tuple(
            size if size >= 0 else axis or None for size, axis in zip(shape, axes, strict=True)
        )
    return Port(name.decode(errors="surrogateescape"), DTYPES.get(number), sizes)


def wrong_type(name: str, problem: str, found: object, dtype: np.dtype[Any]) -> Error:
    return Error(
        "input.type",
        f"Input {name!r} {problem}.",
        str(found),
        dtype.name,
        f"Give it as an array of {dtype.name} on the CPU.",
    )


def as_array(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
        array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise wrong_type(name, "can't be read as an array", error, dtype) from error
    # A list of numbers has no type of its own.
    untyped = isinstance(value, list | tuple | int) and (array.dtype.kind == "i" or array.size == 0)
    return array.astype(dtype) if untyped and (dtype.kind == "f" or array.size == 0) else array


def converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats become floats and integers integers, if every value fits."""
    floating = array.dtype.kind == "f" or array.dtype.name == "bfloat16"
    if floating != (dtype.kind == "f") or not (floating or array.dtype.kind in "biu"):
        raise wrong_type(name, "has the wrong type", array.dtype, dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    misfits = np.isinf(result) != np.isinf(array) if floating else result != array
    if misfits.any():
        raise wrong_type(name, "has a value that doesn't fit", array[misfits].flat[0], dtype)
    return result


def to_tensor(name: str, value: Any, number: int) -> Tensor:
    dtype = DTYPES[number]
    array = value if type(value) is np.ndarray else as_array(name, value, dtype)
    if array.dtype != dtype:
        array = converted(name, array, dtype)
    if number == BFLOAT16:
        bits = array.view(np.uint32)
        rounded = (bits.astype(np.uint64) + 0x7FFF + (bits >> 16 & 1)) >> 16
        array = np.where(np.isnan(array), 0x7FC0, rounded).astype(np.uint16)
    return number, array.shape, array.ravel().view(np.uint8)


def from_tensor(number: int, shape: list[int], data: NDArray[np.uint8]) -> NDArray[Any]:
    if number == BFLOAT16:
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return data.view(DTYPES[number]).reshape(shape)


def results_by_name(
    results: Sequence[tuple[bytes, int, list[int], Any]],
    wrap: Callable[[int, list[int], Any], Any] = from_tensor,
) -> dict[str, Any]:
    return {
        name.decode(errors="surrogateescape"): wrap(number, shape, data)
        for name, number, shape, data in results
    }


class Feeder:
    """Fits what a caller gives to a model's inputs."""

    def __init__(self, inputs: Sequence[RawPort], initializers: Sequence[RawPort] = ()) -> None:
        self.ports = tuple(make_port(*each) for each in inputs)
        self.initializers = tuple(make_port(*each) for each in initializers)
        feedable = zip(self.ports + self.initializers, (*inputs, *initializers), strict=True)
        # The name as the library has it, and the type's number.
        self.known = {port.name: each[:2] for port, each in feedable}

    def by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        return {self.ports[0].name if len(self.ports) == 1 else "": inputs}

    def tensors(self, inputs: Any) -> list[Any]:
        tensors: list[Any] = []
        for name, value in self.by_name(inputs).items():
            if known := self.known.get(name):
                tensors.append((known[0], *to_tensor(name, value, known[1])))
            else:  # The library explains.
                tensors.append((str(name).encode(errors="replace"), 0, (), None))
        return tensors
