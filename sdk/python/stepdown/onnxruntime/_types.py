"""Element types, by NumPy's names, ONNX's numbers and ONNX Runtime's strings."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stepdown.onnxruntime._errors import OrtRuntimeError

_ONNX_TYPES: dict[np.dtype[Any], tuple[int, str]] = {
    np.dtype("float32"): (1, "float"),
    np.dtype("uint8"): (2, "uint8"),
    np.dtype("int8"): (3, "int8"),
    np.dtype("uint16"): (4, "uint16"),
    np.dtype("int16"): (5, "int16"),
    np.dtype("int32"): (6, "int32"),
    np.dtype("int64"): (7, "int64"),
    np.dtype("bool"): (9, "bool"),
    np.dtype("float16"): (10, "float16"),
    np.dtype("float64"): (11, "double"),
    np.dtype("uint32"): (12, "uint32"),
    np.dtype("uint64"): (13, "uint64"),
}
_BY_NUMBER = {number: dtype for dtype, (number, _) in _ONNX_TYPES.items()}
DTYPE_BY_STRING = {f"tensor({name})": dtype for dtype, (_, name) in _ONNX_TYPES.items()}


def type_number(dtype: np.dtype[Any]) -> int:
    return _ONNX_TYPES[dtype][0]


def type_string(dtype: np.dtype[Any] | None) -> str:
    """None is for an output whose type the model leaves out."""
    return f"tensor({'undefined' if dtype is None else _ONNX_TYPES[dtype][1]})"


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From NumPy's name or ONNX's number. Fails for a type that no tensor here has."""
    dtype = (
        _BY_NUMBER.get(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    )
    if dtype is None or dtype not in _ONNX_TYPES:
        raise OrtRuntimeError.because(
            "input.type",
            "An OrtValue can't have this element type.",
            found=str(element_type),
            required="bool, an integer, float16, float32 or float64",
            remedy="Convert it. float32 stands in for bfloat16.",
        )
    return dtype
