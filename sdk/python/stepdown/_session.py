"""Sessions, and the list of backends."""

import json
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, overload

from numpy.typing import NDArray

from stepdown import _core
from stepdown._arrays import Feeder, Port, from_tensor, make_port, results_by_name
from stepdown._dlpack import DeviceTensor, split_inputs, stream_handle
from stepdown._metadata import Metadata
from stepdown._reasons import Error, StepDownWarning
from stepdown._state import State
from stepdown._supplements import Supplements

StrPath = str | os.PathLike[str]


def option_text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):  # {"cudnn": {"tf32": True}}, or {"cudnn.tf32": True}
        return ",".join(
            option_text(name, {f"{key}.{inner}": one for inner, one in each.items()})
            if isinstance(each, Mapping)
            else f"{key}={option_text(name, each)}"
            for key, each in value.items()
        )
    if isinstance(value, list | tuple):
        return (os.pathsep if name.endswith("_path") else ",").join(map(str, value))
    return str(value)


def settings_of(options: Mapping[str, object]) -> list[tuple[str, str]]:
    return [
        (name, option_text(name, value)) for name, value in options.items() if value is not None
    ]


def warn(listener: _core.Listener, depth: int = 3) -> None:
    for line, fields in listener.take_messages():
        warning = StepDownWarning(*fields)
        warning.line = line.removeprefix("stepdown: ")
        warnings.warn(warning, stacklevel=depth)


def backends(**options: object) -> dict[str, Any]:
    """What works on this machine and why not, as `rtinfo --json` has it."""
    return dict(json.loads(_core.backends(settings_of(options))))


def output_names(outputs: Sequence[str] | None) -> list[bytes]:
    """As the library takes them, for which no names stand for all."""
    if outputs is None:
        return []
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    if not names:
        remedy = "Name at least one, or give None for all."
        raise Error("argument.invalid", "No output is asked for.", remedy=remedy)
    return [str(name).encode(errors="surrogateescape") for name in names]


class ModelFile:
    """The file that a session was opened from, even after it is renamed over or deleted."""

    descriptor = -1

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.descriptor = os.open(path, os.O_RDONLY)
        self.status = os.fstat(self.descriptor)

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)

    def read(self) -> bytes:
        contents = os.pread(self.descriptor, self.status.st_size, 0)
        now = os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (len(contents), self.status.st_mtime_ns):
            message = f"'{self.path}' was changed while the session had it open."
            raise Error("model.changed", message, remedy="Open a new session.")
        return contents


def unpickle(contents: bytes, path: Path | None, options: dict[str, Any]) -> "Session":
    """From the same file if this machine has it, which saves memory and finds external data."""
    with suppress(OSError):
        if path and path.stat().st_size == len(contents) and path.read_bytes() == contents:
            return Session(path, **options)
    return Session(contents, **options)


class Session:
    """A model and its backends. Any number of threads may use it at once.

    `model` is an ONNX file's path or its bytes. The options are those of docs/options.md, as in
    `backends=["cudnn", "onednn"], threads=2`. `external_data` maps the locations of the model's
    other files to their bytes, where the option `external_data_dir` would name their folder.
    `custom_ops` is a list of CustomOp. A pickled session holds all of this, and probes the machine
    that it is loaded on.
    """

    __module__ = "stepdown"

    def __init__(
        self,
        model: StrPath | bytes | bytearray | memoryview,
        *,
        external_data: Any = None,
        custom_ops: Any = (),
        **options: object,
    ) -> None:
        source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else Path(model)
        self._supplements = Supplements(external_data, custom_ops)
        self._session = _core.Session(source, settings_of(options), self._supplements.raw())
        self._source = source if isinstance(source, bytes) else ModelFile(source)
        self._options = options | self._supplements.keywords()
        self._feeder = Feeder(self._session.inputs(), self._session.overridable_initializers())
        self.inputs: tuple[Port, ...] = self._feeder.ports
        self.outputs: tuple[Port, ...] = tuple(make_port(*each) for each in self._session.outputs())
        self.overridable_initializers: tuple[Port, ...] = self._feeder.initializers
        self.metadata = Metadata(*self._session.metadata())
        warn(self._session)

    @property
    def backend(self) -> str:
        """Where the heavy work runs now, such as "onednn:0"."""
        return self._session.backend()

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._source, bytes):
            return unpickle, (self._source, None, self._options)
        return unpickle, (self._source.read(), self._source.path, self._options)

    def prepare(self, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Compiles for these shapes now. An input of fixed shape may be left out."""
        try:
            self._session.prepare(
                [
                    (name.encode(errors="surrogateescape"), 0, tuple(shape), None)
                    for name, shape in (shapes or {}).items()
                ]
            )
        finally:
            warn(self._session)

    def state(self, pairs: Mapping[str, str] | None = None) -> State:
        """A fresh state for `run`, in which each of some outputs feeds an input of the next call.

        `pairs` maps those outputs to their inputs. By default, `present.*` feeds
        `past_key_values.*`.
        """
        names = [
            (output.encode(errors="surrogateescape"), fed.encode(errors="surrogateescape"))
            for output, fed in dict(pairs or {}).items()
        ]
        return State(self._session.state(names))

    @overload
    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        timeout: float | None = None,
        *,
        state: State | None = None,
        outputs: Sequence[str] | None = None,
        is_cancelled: Callable[[], object] | None = None,
        device_outputs: Literal[False] = False,
        stream: object = None,
    ) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        timeout: float | None = None,
        *,
        state: State | None = None,
        outputs: Sequence[str] | None = None,
        is_cancelled: Callable[[], object] | None = None,
        device_outputs: Literal[True],
        stream: object = None,
    ) -> dict[str, DeviceTensor]: ...

    @overload
    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        timeout: float | None = None,
        *,
        state: State | None = None,
        outputs: Sequence[str] | None = None,
        is_cancelled: Callable[[], object] | None = None,
        device_outputs: bool,
        stream: object = None,
    ) -> dict[str, Any]: ...

    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        timeout: float | None = None,
        *,
        state: State | None = None,
        outputs: Sequence[str] | None = None,
        is_cancelled: Callable[[], object] | None = None,
        device_outputs: bool = False,
        stream: object = None,
    ) -> dict[str, Any]:
        """The outputs by name, in the model's order. If `outputs` names some, only those.

        `inputs` maps names to arrays, lists or DLPack tensors; a model's only input needs no name.
        One that is contiguous and of the right type is not copied. A `state` gives its own inputs,
        and keeps its own outputs. `is_cancelled` is asked at the start and then every 50 ms, and
        ends the run by being true.

        Inputs may lie on a GPU, and with `device_outputs` the results stay there. The run comes
        after the work that is queued on `stream`, a CUDA stream or its handle, and blocks until it
        is done. docs/device-tensors.md has the rules.
        """
        if isinstance(device_outputs, str):
            raise TypeError("`device_outputs` is True or False, and not the name of a device.")
        if state is not None and not isinstance(state, State):
            raise TypeError(
                f"state must come from Session.state, and not be a {type(state).__name__}."
            )
        asked = output_names(outputs)
        handle = stream_handle(stream)
        on_host, shared = split_inputs(self._feeder, inputs, handle)
        tensors = self._feeder.tensors(on_host)
        in_main_thread = threading.current_thread() is threading.main_thread()
        try:
            # To the library, 0 is no timeout.
            results = self._session.run(
                tensors,
                0 if timeout is None else timeout or 1e-9,
                in_main_thread,
                state._state if state else None,
                asked,
                is_cancelled,
                (shared, handle, bool(device_outputs)),
            )
        finally:
            warn(self._session)
        return results_by_name(results, DeviceTensor if device_outputs else from_tensor)

    def report(self) -> dict[str, Any]:
        """Where each node of the latest plan runs, and the step downs so far."""
        return dict(json.loads(self._session.report()))

    @contextmanager
    def trace(self, path: StrPath) -> Iterator[None]:
        """Writes a Chrome trace of the calls that are made meanwhile."""
        with Path(path).open("w", encoding="utf-8") as file:
            self._session.start_trace()
            process_id = os.getpid()
            try:
                yield
            finally:
                trace = self._session.stop_trace()
                if os.getpid() == process_id:  # A forked child shares the file with its parent.
                    file.write(trace)
