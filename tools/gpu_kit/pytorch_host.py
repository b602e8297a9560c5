"""usage: pytorch_host.py LIBRARY BACKEND MODEL FOLDER

A host that is using PyTorch on the GPU, and runs LeNet through Stepdown's C API in between. It
reads one picture's elements from FOLDER/image, and writes the scores to FOLDER/answer. It goes
through ctypes, since the kit can't have a package for each version of Python.
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

from peer import IS_SIMULATED, import_or_skip, skip, torch_device

FLOAT32 = 1


class Reason(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("code", c_char_p),
        ("message", c_char_p),
        ("found", c_char_p),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("type", c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class Stepdown:
    def __init__(self, library: str, backend: str, model: str) -> None:
        self.library = ctypes.CDLL(library)
        self.library.stepdown_error_reason.restype = POINTER(Reason)
        self.library.stepdown_outputs_get.restype = POINTER(Tensor)
        options = c_void_p()
        self.session = c_void_p()
        self.call("stepdown_options_create", byref(options))
        self.call("stepdown_options_set", options, b"backends", backend.encode())
        self.call("stepdown_options_set", options, b"strict", b"on")
        self.call("stepdown_session_open", model.encode(), options, byref(self.session))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        function.restype = c_void_p
        if error := function(*arguments):
            reason = self.library.stepdown_error_reason(c_void_p(error)).contents
            sys.exit(b" ".join([reason.code, reason.message, reason.found or b""]).decode())

    def classify(self, pixels: bytes) -> bytes:
        shape = (c_int64 * 4)(1, 1, 28, 28)
        data = ctypes.cast(c_char_p(pixels), c_void_p)
        image = Tensor(ctypes.sizeof(Tensor), None, FLOAT32, len(shape), shape, data, len(pixels))
        outputs = c_void_p()
        self.call(
            "stepdown_session_run", self.session, byref(image), c_size_t(1), None, byref(outputs)
        )
        scores = self.library.stepdown_outputs_get(outputs, c_size_t(0)).contents
        return ctypes.string_at(scores.data, scores.bytes)

    def close(self) -> None:
        self.library.stepdown_session_free(self.session)


def main(library: str, backend: str, model: str, folder: str) -> None:
    torch = import_or_skip("torch")
    if IS_SIMULATED and torch.version.cuda:
        skip("This PyTorch has loaded the real cuBLAS, which can't use the simulated driver.")
    device = torch_device()
    pictures = torch.rand(4, 16, 32, 32, device=device)
    filters = torch.rand(16, 16, 3, 3, device=device)

    def convolve_and_multiply() -> object:
        features = torch.nn.functional.conv2d(pictures, filters).flatten(1)
        return (features @ features.T).cpu()

    before = convolve_and_multiply()
    stepdown = Stepdown(library, backend, model)
    for _ in range(3):
        scores = stepdown.classify(Path(folder, "image").read_bytes())
        torch.testing.assert_close(convolve_and_multiply(), before)
    stepdown.close()
    torch.testing.assert_close(convolve_and_multiply(), before)
    Path(folder, "answer").write_bytes(scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
