"""The classes that ONNX Runtime writes in Python."""

from stepdown.onnxruntime._binding import IOBinding
from stepdown.onnxruntime._session import InferenceSession
from stepdown.onnxruntime._values import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
