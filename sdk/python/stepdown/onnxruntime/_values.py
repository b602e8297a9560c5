"""OrtValue: a tensor in the host's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stepdown.onnxruntime._errors import invalid_call
from stepdown.onnxruntime._types import dtype_of, type_number, type_string

# ONNX Runtime's numbers for the CPU, a GPU and an NPU.
_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "dml": 1, "webgpu": 1, "npu": 3, "cann": 3}
_DLPACK_CPU = 1


def require_cpu(device_type: str) -> None:
    """An app that is told of device memory hands its address to CUDA, so we can't pretend."""
    if device_type != "cpu":
        raise invalid_call(
            "Stepdown takes and gives tensors only in the host's memory.",
            found=f"a tensor on {device_type!r}",
            required="one on 'cpu'",
            remedy="Keep it on the CPU, or turn the app's I/O binding off. "
            "The model still uses the GPU.",
        )


@dataclass(frozen=True)
class OrtDevice:
    """Names a device. No tensor can lie on any but the CPU."""

    _type: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        if ort_device_name not in _DEVICE_TYPES:
            known = ", ".join(_DEVICE_TYPES)
            raise invalid_call(
                "There is no such device.",
                found=ort_device_name,
                required=known,
                remedy="Correct its name.",
            )
        return OrtDevice(_DEVICE_TYPES[ort_device_name], device_id)

    def device_type(self) -> int:
        return self._type

    def device_id(self) -> int:
        return self._id


class OrtValue:
    """Shares its memory with the array that it is made from, if that one is contiguous."""

    def __init__(self, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray):
            raise invalid_call(
                "An OrtValue is made from an array.",
                found=type(array),
                required="numpy.ndarray",
                remedy="Convert it.",
            )
        self._array = np.asarray(array, dtype_of(array.dtype.newbyteorder("=")), order="C")

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        require_cpu(device_type)
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """Reads the same bits as another type."""
        dtype = dtype_of(onnx_element_type)
        array = OrtValue(data).numpy()
        if dtype.itemsize != array.itemsize:
            raise invalid_call(
                "The two element types differ in size.",
                found=array.dtype,
                required=str(dtype),
                remedy="Convert it.",
            )
        return OrtValue(array.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_cpu(device_type)
        return OrtValue(np.zeros(shape, dtype_of(element_type)))

    @staticmethod
    def from_dlpack(data: Any) -> "OrtValue":
        device_type = data.__dlpack_device__()[0]
        require_cpu("cpu" if device_type == _DLPACK_CPU else f"DLPack's device {device_type}")
        return OrtValue(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array.view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        array = np.asarray(data)
        if (array.dtype, array.size) != (self._array.dtype, self._array.size):
            raise invalid_call(
                "The new data doesn't fit the OrtValue.",
                found=f"{array.size} of {array.dtype}",
                required=f"{self._array.size} of {self._array.dtype}",
                remedy="Convert it, or make a new OrtValue.",
            )
        np.copyto(self._array, array.reshape(self._array.shape))

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_string(self._array.dtype)

    def element_type(self) -> int:
        return type_number(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False
