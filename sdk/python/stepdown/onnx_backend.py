"""Stepdown as an `onnx.backend.base.Backend`, for ONNX's test runner and for tools that take one.

It needs the `onnx` package. Other keyword arguments are a session's options.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import stepdown


class BackendRep(base.BackendRep):
    def __init__(self, session: stepdown.Session, model: onnx.ModelProto) -> None:
        self.session = session
        self._types = {port.name: port.type.tensor_type.elem_type for port in model.graph.output}

    def run(self, inputs: Any, **_ignored: Any) -> tuple[Any, ...]:
        """`inputs` are by name, in the model's order, or its only one."""
        if isinstance(inputs, list | tuple):
            names = [port.name for port in self.session.inputs]
            if len(inputs) > len(names):
                message = f"{len(inputs)} inputs were given to a model with {len(names)}."
                raise stepdown.Error("argument.invalid", message, remedy="Give each input once.")
            inputs = dict(zip(names, inputs, strict=False))
        outputs = self.session.run(inputs)
        for name, kind in self._types.items():
            if kind == onnx.TensorProto.BFLOAT16:  # A session gives float32 for it.
                outputs[name] = outputs[name].astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
        results: tuple[Any, ...] = base.namedtupledict("Outputs", [*outputs])(*outputs.values())
        return results


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """On "CPU" or "CUDA", which steps down to the CPU as usual."""
        if not cls.supports_device(device):
            message = f"No usable backend has the device '{device}'."
            raise stepdown.Error("backend.none_usable", message, remedy="Run rtinfo to see why.")
        if device == "CPU" and "backends" not in options:
            options["backends"] = usable("cpu")
        return BackendRep(stepdown.Session(model.SerializeToString(), **options), model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        del outputs_info
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(each) for name, each in inputs.items()}
        helper = onnx.helper
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape
            )
            for name, each in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(
            "", options.pop("opset_version", onnx.defs.onnx_opset_version())
        )
        model = helper.make_model(
            helper.make_graph([node], "node", ports, results), opset_imports=[opset]
        )
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device == "CUDA" and bool(usable("gpu")))


def usable(kind: str) -> list[str]:
    return [
        backend["name"]
        for backend in stepdown.backends()["backends"]
        if any(each["usable"] and each["kind"].lower() == kind for each in backend["devices"])
    ]


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
