"""The files that an app can ask a session for: a profile, and a model to load next time."""

import json
import os
import shutil
import time
import uuid
import weakref
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import stepdown
from stepdown.onnxruntime._errors import Fail, unsupported_option
from stepdown.onnxruntime._options import SessionOptions

DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_DATA_FILE_ENTRY = "session.optimized_model_external_initializers_file_name"


def _unwritable(path: Path, error: OSError) -> Fail:
    return Fail.because(
        "file.unwritable",
        f"'{path}' can't be written.",
        found=str(error.strerror),
        required="a writable file",
        remedy="Choose another folder, or make room.",
    )


def _has_external_data(model: Path | bytes) -> bool:
    """For a model that has opened. Its bytes alone can't find such data."""
    contents = model.read_bytes() if isinstance(model, Path) else model
    try:
        stepdown.Session(contents, backends="reference")
    except stepdown.Error:
        return True
    return False


def _why_no_copy_serves(model: Path | bytes, target: Path, options: SessionOptions) -> str | None:
    saved_format = options._config.get("session.save_model_format", "")
    if saved_format == "ORT" or (not saved_format and target.suffix.lower() == ".ort"):
        return "in ONNX Runtime's own format"
    if options._free_sizes or options._initializers:
        return "with other sizes or weights than it has"
    if options._config.get(_DATA_FILE_ENTRY):
        return "with its weights in a new file"
    folder = options._config.get(DATA_FOLDER_ENTRY)
    if not folder and isinstance(model, Path):
        folder = str(model.parent)
    if folder and Path(folder).resolve() != target.parent.resolve() and _has_external_data(model):
        return "away from its external data"
    return None


def save_model(model: Path | bytes, options: SessionOptions) -> None:
    """Serves `optimized_model_filepath` with a plain copy.

    Apps load that file in place of the model on their next start. Stepdown optimises in memory,
    so a copy serves as well, and any runtime gets the same results from it.
    """
    target = Path(options.optimized_model_filepath)
    if obstacle := _why_no_copy_serves(model, target, options):
        raise unsupported_option(f"save a model {obstacle}", "Unset optimized_model_filepath.")
    # Renamed into place, since a session or another process may have the old file open.
    draft = target.parent / f".{uuid.uuid4().hex}.onnx"
    try:
        if isinstance(model, bytes):
            draft.write_bytes(model)
        elif target.exists() and target.samefile(model):
            return
        else:
            shutil.copyfile(model, draft)
        draft.replace(target)
    except OSError as error:
        raise _unwritable(target, error) from None
    finally:
        if draft.exists():
            draft.unlink()


def _finish_profile(tracing: ExitStack, path: Path, process_id: int) -> None:
    if os.getpid() != process_id:  # A forked child must leave its parent's file alone.
        return
    tracing.close()
    # ONNX Runtime writes the bare list of events.
    events = json.loads(path.read_bytes())["traceEvents"]
    path.write_text(json.dumps(events), encoding="utf-8")


class Profile:
    """A session's trace. It is written by `end`, or when the session or the process ends."""

    def __init__(self, session: stepdown.Session, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._name = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        path = Path(self._name).absolute()
        tracing = ExitStack()
        try:
            tracing.enter_context(session.trace(path))
        except OSError as error:
            raise _unwritable(path, error) from None
        self._finish = weakref.finalize(self, _finish_profile, tracing, path, os.getpid())

    def end(self) -> str:
        """The file's name, or nothing if it was ended before."""
        if not self._finish.alive:
            return ""
        self._finish()
        return self._name
