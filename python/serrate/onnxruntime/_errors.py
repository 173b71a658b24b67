"""ONNX Runtime's exceptions. Each is a `serrate.ModelError` too."""

from typing import ClassVar, Self

from serrate._core import ModelError


class OrtError(ModelError):
    status: ClassVar[str]

    @classmethod
    def from_message(cls, message: str) -> Self:
        """Programs search a message for its status, so that comes first, as in ONNX Runtime."""
        return cls(f"[ONNXRuntimeError] : {cls.status} : {message}")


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


def refusal(what: str, remedy: str) -> OrtError:
    return NotImplemented.from_message(f"Serrate does not support {what}: {remedy}")
