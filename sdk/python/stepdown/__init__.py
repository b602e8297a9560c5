"""Runs ONNX models on the best backend that works, and says why the others don't."""

import atexit
import os

from stepdown import _core
from stepdown._arrays import Port
from stepdown._custom_ops import CustomOp
from stepdown._dlpack import DeviceTensor
from stepdown._metadata import Metadata
from stepdown._reasons import Error, StepDownWarning
from stepdown._session import Session, backends
from stepdown._state import State
from stepdown._trainer import Scores, Trainer

__all__ = [
    "CustomOp",
    "DeviceTensor",
    "Error",
    "Metadata",
    "Port",
    "Scores",
    "Session",
    "State",
    "StepDownWarning",
    "Trainer",
    "backends",
]
__version__ = _core.version

atexit.register(_core.before_exit)
os.register_at_fork(after_in_child=_core.after_fork)
