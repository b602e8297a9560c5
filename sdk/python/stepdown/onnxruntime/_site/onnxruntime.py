"""Switches a child process to Stepdown. It is found only in children of one that has switched."""

import importlib
import importlib.util
import sys
from pathlib import Path

del sys.modules["onnxruntime"]
if importlib.util.find_spec("stepdown") is None:
    # The Python of another environment has inherited PYTHONPATH. It keeps its own packages.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
else:
    importlib.import_module("stepdown.onnxruntime").install()
# The import that is under way returns whatever this leaves in `sys.modules`.
importlib.import_module("onnxruntime")
