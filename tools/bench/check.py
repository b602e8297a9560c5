"""Fetches the real models and compares Stepdown's answers with ONNX Runtime's."""

import argparse
import sys

import numpy as np
import onnx
import onnxruntime

import stepdown
from models import MODELS, Model, is_trained, named

TOLERANCE = 1e-4  # Of the largest output.
HEAVY_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def check(model: Model, backend: str) -> bool:
    path = model.path
    nodes = onnx.load(path, load_external_data=False).graph.node
    heavy = {node.name for node in nodes if node.op_type in HEAVY_OPS}
    ours = stepdown.Session(path, backends=backend)
    theirs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    passed = True
    for shape in model.checked_shapes:
        feed = model.feed(shape)
        errors = [
            np.abs(got - wanted).max() / np.abs(wanted).max()
            if got.shape == wanted.shape
            else np.inf
            for got, wanted in zip(ours.run(feed).values(), theirs.run(None, feed), strict=True)
        ]
        placement = ours.report()["placement"]
        placed = {entry["node"] for entry in placement if entry["backend"].startswith(backend)}
        placed -= {entry["node"] for entry in placement if not entry["backend"].startswith(backend)}
        good = all(error <= TOLERANCE for error in errors) and heavy <= placed
        passed = passed and good
        print(
            f"{'ok  ' if good else 'FAIL'} {model.name:28}{'x'.join(map(str, shape)):14}"
            f"error {max(errors):.1e}  {len(heavy & placed)} of {len(heavy)} products on {backend}"
            f"{'' if is_trained(path) else '  (random weights)'}",
            flush=True,
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", type=named, default=MODELS)
    parser.add_argument("--backend", default="onednn")
    arguments = parser.parse_args()
    results = [check(model, arguments.backend) for model in arguments.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
