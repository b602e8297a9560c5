"""As much of Stepdown's C API as the checks need."""

import ctypes
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models import Feed

TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("f4"), 7: np.dtype("i8"), 11: np.dtype("f8")}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )


class Reason(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        *((name, ctypes.c_char_p) for name in ("code", "message", "found", "required", "remedy")),
    )


def to_tensor(name: str, array: NDArray[Any]) -> Tensor:
    return Tensor(
        ctypes.sizeof(Tensor),
        name.encode(),
        next(number for number, dtype in TYPES.items() if dtype == array.dtype),
        array.ndim,
        (ctypes.c_int64 * array.ndim)(*array.shape),
        array.ctypes.data,
        array.nbytes,
    )


class Session:
    def __init__(self, build: Path, model: Path, **settings: object) -> None:
        self.library = ctypes.CDLL(str(build / "lib" / "libstepdown.so"))
        self.library.stepdown_outputs_get.restype = ctypes.POINTER(Tensor)
        self.library.stepdown_error_reason.restype = ctypes.POINTER(Reason)
        self.handle = ctypes.c_void_p()
        options = ctypes.c_void_p()
        self.call("options_create", ctypes.byref(options))
        for name, value in settings.items():
            self.call("options_set", options, name.encode(), str(value).encode())
        self.call("session_open", bytes(model), options, ctypes.byref(self.handle))
        self.library.stepdown_options_free(options)

    def __del__(self) -> None:
        self.library.stepdown_session_free(self.handle)

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, f"stepdown_{name}")
        function.restype = ctypes.c_void_p
        if error := function(*arguments):
            reason = self.library.stepdown_error_reason(ctypes.c_void_p(error)).contents
            raise RuntimeError(reason.code, reason.message, reason.found, reason.required)

    def run(self, feed: Feed) -> list[NDArray[Any]]:
        inputs = (Tensor * len(feed))(*(to_tensor(name, array) for name, array in feed.items()))
        outputs = ctypes.c_void_p()
        count = ctypes.c_size_t(len(feed))
        self.call("session_run", self.handle, inputs, count, None, ctypes.byref(outputs))
        results: list[NDArray[Any]] = []
        while found := self.library.stepdown_outputs_get(outputs, ctypes.c_size_t(len(results))):
            tensor = found.contents
            values = np.frombuffer(ctypes.string_at(tensor.data, tensor.bytes), TYPES[tensor.type])
            results.append(values.reshape(tensor.shape[: tensor.rank]))
        self.library.stepdown_outputs_free(outputs)
        return results

    def report(self) -> Any:
        text = ctypes.c_char_p()
        self.call("session_report", self.handle, ctypes.byref(text))
        report = json.loads(text.value or b"")
        self.library.stepdown_string_free(text)
        return report
