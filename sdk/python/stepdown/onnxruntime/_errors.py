"""ONNX Runtime's exception classes, which here carry Stepdown's reasons."""

from typing import TypeVar

from stepdown import Error

_Self = TypeVar("_Self", bound="OrtError")


class OrtError(Error):
    """Takes a text, as ONNX Runtime's classes do, since apps raise them too."""

    status = ""

    def __init__(self, *args: object) -> None:
        super().__init__("", str(args[0]) if args else "")
        self.args = args

    def __str__(self) -> str:
        return Exception.__str__(self)

    @classmethod
    def of(cls: type[_Self], reason: Error) -> _Self:
        """The same reason, in this class."""
        prefix = f"[ONNXRuntimeError] : {cls.status} : " if cls.status else ""
        error = cls(prefix + Error.__str__(reason))
        vars(error).update(vars(reason))
        return error

    @classmethod
    def because(
        cls: type[_Self],
        code: str,
        message: str,
        *,
        found: str = "",
        required: str = "",
        remedy: str,
    ) -> _Self:
        return cls.of(Error(code, message, found, required, remedy))


class Fail(OrtError):
    status = "1 : FAIL"


class InvalidArgument(OrtError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(OrtError):
    status = "3 : NO_SUCHFILE"


class NoModel(OrtError):
    status = "4 : NO_MODEL"


class EngineError(OrtError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(OrtError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(OrtError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(OrtError):
    status = "8 : MODEL_LOADED"


class NotImplemented(OrtError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(OrtError):
    status = "10 : INVALID_GRAPH"


class EPFail(OrtError):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(OrtError):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(OrtError):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(OrtError):
    status = "14 : NOT_FOUND"


class DeviceReset(OrtError):
    status = "15 : DEVICE_RESET"


# ONNX Runtime's class for a model that it refuses depends on which of its checks came first. So
# these are of each class that it may raise, and an app's `except` works whichever it names.


class InvalidModel(InvalidGraph, InvalidArgument, Fail):
    """The model breaks ONNX's rules."""


class Unsupported(NotImplemented, InvalidGraph, Fail):
    """The model, or the app, needs something that Stepdown lacks."""


class OrtValueError(OrtError, ValueError):
    """For where ONNX Runtime raises a plain ValueError."""


class OrtRuntimeError(OrtError, RuntimeError):
    """For where ONNX Runtime raises a plain RuntimeError."""


# By a reason's code, or by its first word. Any other is a Fail.
_CLASS_BY_CODE: dict[str, type[OrtError]] = {
    "argument.invalid": InvalidArgument,
    "backend": EPFail,
    "device": EPFail,
    "driver": EPFail,
    "library": EPFail,
    "input.index": InvalidArgument,
    "input.type": InvalidArgument,
    "model.invalid": InvalidModel,
    "model.unsupported": Unsupported,
    "op.unsupported": Unsupported,
    "option.invalid": InvalidArgument,
}


def translated(error: Error) -> OrtError:
    """Stepdown's error in the class that ONNX Runtime has for such a mistake."""
    first_word = error.code.partition(".")[0]
    kind = _CLASS_BY_CODE.get(error.code) or _CLASS_BY_CODE.get(first_word, Fail)
    return kind.of(error)


def invalid_call(
    message: str, remedy: str, found: object = "", required: str = ""
) -> OrtRuntimeError:
    return OrtRuntimeError.because(
        "argument.invalid", message, found=str(found), required=required, remedy=remedy
    )


def unsupported_option(what: str, remedy: str) -> Unsupported:
    return Unsupported.because("option.invalid", f"Stepdown can't {what}.", remedy=remedy)
