"""What ONNX Runtime sets for the whole process, and its version."""

from dataclasses import dataclass

import stepdown
from stepdown.onnxruntime._enums import OrtAllocatorType, OrtMemType
from stepdown.onnxruntime._errors import invalid_call, unsupported_option


def get_version_string() -> str:
    """The release of ONNX Runtime whose API this is. The metadata in `_site` names it too."""
    return "1.32.0"


def get_build_info() -> str:
    return f"Stepdown {stepdown.__version__}, with the API of ONNX Runtime {get_version_string()}"


def set_seed(seed: int) -> None:
    """Always fails: an app that calls it counts on results that repeat."""
    raise unsupported_option(
        "seed all random ops at once", "Give each random node of the model a `seed` attribute."
    )


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing. Step downs are Python warnings, which `warnings` filters."""
    if not 0 <= severity <= 4:
        raise invalid_call(
            "There is no such severity.",
            found=severity,
            required="0 (verbose) to 4 (fatal)",
            remedy="Correct the call.",
        )


def set_default_logger_verbosity(verbosity: int) -> None:
    """Changes nothing: there is no log."""


def enable_telemetry_events() -> None:
    """Changes nothing: Stepdown has no telemetry."""


def disable_telemetry_events() -> None:
    """Changes nothing: Stepdown has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Loads nothing. Stepdown finds NVIDIA's libraries itself, and tests them before it loads."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """Changes nothing: the process has one pool, which grows as runs need it."""


class OrtArenaCfg:
    """The settings of a memory arena, which Stepdown doesn't have."""

    def __init__(self, *settings: int | dict[str, int]) -> None:
        self._settings = settings


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Changes nothing: each session lays out its own memory."""
