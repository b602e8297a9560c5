"""Tensors that are exchanged by DLPack's protocol, wherever they lie."""

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stepdown import _core
from stepdown._arrays import BFLOAT16, DTYPES, Feeder, from_tensor
from stepdown._reasons import Error

# DLPack's numbers for kinds of memory, and for streams.
CPU, CUDA, CUDA_HOST, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 11, 13
LEGACY_STREAM = 1
# What a producer may raise when it won't share a tensor.
REFUSALS = (AssertionError, BufferError, RuntimeError, TypeError, ValueError)


def stream_handle(stream: Any) -> int:
    """From a number, or a stream of PyTorch, CuPy or cuda-python. None is the default stream."""
    if stream is None:
        return LEGACY_STREAM
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        stream = (protocol() if callable(protocol) else protocol)[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, np.integer):
        handle = int(handle)
    if isinstance(handle, bool) or not isinstance(handle, int) or not 0 <= handle < 2**63:
        raise Error(
            "argument.invalid",
            "`stream` is not a CUDA stream.",
            repr(stream),
            "a stream, or its handle as an int",
            "Give one such as torch.cuda.current_stream(), or None for the default stream.",
        )
    return handle or LEGACY_STREAM  # The protocol has no 0.


def detached(tensor: Any) -> Any:
    """PyTorch won't share a tensor that has a gradient."""
    return tensor.detach() if hasattr(tensor, "detach") else tensor


def is_for_numpy(value: Any, number: int) -> bool:
    """NumPy converts types and layouts, but knows neither devices nor bfloat16."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return True
    try:
        if value.__dlpack_device__()[0] not in (CPU, CUDA_HOST, ROCM_HOST):
            return False
    except REFUSALS:
        return True  # Reading it then fails, with the reason.
    try:
        if number == BFLOAT16:
            np.from_dlpack(detached(value))
    except REFUSALS:
        return False
    return True


def shared_input(name: str, tensor: Any, stream: int) -> _core.SharedInput:
    """The producer makes `stream` wait for the work that it has queued on the tensor."""
    is_cuda = tensor.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)
    arguments = {"stream": stream} if is_cuda else {}
    try:
        try:
            capsule = detached(tensor).__dlpack__(max_version=(1, 0), **arguments)
        except TypeError:  # From before DLPack 1.0.
            capsule = detached(tensor).__dlpack__(**arguments)
        return _core.SharedInput(capsule)
    except REFUSALS as error:
        raise Error(
            "input.device",
            f"Input {name!r} can't be shared by DLPack.",
            str(error),
            "a tensor whose __dlpack__ succeeds",
            "Mend what its library objects to, or copy it to the host. PyTorch shares only tensors "
            "of its current GPU, which `with torch.cuda.device(n):` chooses.",
        ) from error


def split_inputs(
    feeder: Feeder, inputs: Any, stream: int
) -> tuple[dict[str, Any], list[tuple[bytes, _core.SharedInput]]]:
    """Those that NumPy is to read, and the others, which the library reads where they lie."""
    for_numpy = {}
    shared = []
    for name, value in feeder.by_name(inputs).items():
        known = feeder.known.get(name)
        if known is None or is_for_numpy(value, known[1]):
            for_numpy[name] = value
        else:
            shared.append((known[0], shared_input(name, value, stream)))
    return for_numpy, shared


class DeviceTensor:
    """An output of a run with `device_outputs=True`. It may outlive its session.

    `torch.from_dlpack` and its like share its memory, and so does a run that is given it as an
    input. `device` is as "cuda:0", or "cpu" if there was no GPU to leave it on. `dtype` is NumPy's,
    or the text "bfloat16".
    """

    __module__ = "stepdown"

    def __init__(self, number: int, shape: list[int], output: _core.SharedOutput) -> None:
        self._number = number
        self._output = output
        self.shape = tuple(shape)
        self.dtype: np.dtype[Any] | str = "bfloat16" if number == BFLOAT16 else DTYPES[number]

    @property
    def device(self) -> str:
        kind, ordinal = self.__dlpack_device__()
        return {CPU: "cpu", CUDA: f"cuda:{ordinal}"}.get(kind, f"{kind}:{ordinal}")

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A DeviceTensor can't be pickled or copied. Its numpy() can.")

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. float32 stands in for bfloat16."""
        width = 2 if self._number == BFLOAT16 else DTYPES[self._number].itemsize
        data = np.empty(math.prod(self.shape) * width, np.uint8)
        self._output.copy_to_host(data)
        return from_tensor(self._number, list(self.shape), data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("Only DLPack shares a DeviceTensor without a copy.")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._output.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The run has finished, so `stream` need not wait. It is noted, so that the memory isn't
        used again while that stream may be reading it."""
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if wanted == own and not copy:
            shared = self._output.share(LEGACY_STREAM if stream is None else stream)
            return shared.__dlpack__(max_version=max_version)
        if wanted != (CPU, 0) or copy is False or self._number == BFLOAT16:
            raise BufferError(
                "A DeviceTensor is shared where it lies, or, unless bfloat16, copied to the host."
            )
        # NumPy before 2.1 knows no versions, and every consumer takes a capsule without one.
        return self.numpy().__dlpack__()
