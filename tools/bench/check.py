"""Fetches the real models and compares Stepdown's answers with ONNX Runtime's."""

import argparse
import sys

import numpy as np
import onnx
import onnxruntime

import stepdown
from engines import exact_settings
from exports import is_trained
from models import GPT2, MODELS, Model, generate, named

HEAVY_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "LSTM", "Attention")


def check(model: Model, backend: str) -> bool:
    path = model.path
    nodes = onnx.load(path, load_external_data=False).graph.node
    heavy = {node.name for node in nodes if node.op_type in HEAVY_OPS}
    ours = stepdown.Session(path, backends=backend)
    theirs = onnxruntime.InferenceSession(
        path, exact_settings(), providers=["CPUExecutionProvider"]
    )
    settings = exact_settings()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(path, settings) if model.tolerance > 1e-4 else None
    passed = True
    for shape in model.checked_shapes:
        feed = model.feed(shape)
        runs = (lambda given: [*ours.run(given).values()], lambda given: theirs.run(None, given))
        results = [generate(run, feed, 20) if model is GPT2 else run(feed) for run in runs]
        errors = [
            np.abs(got - wanted).max() / np.abs(wanted).max()
            if got.shape == wanted.shape
            else np.inf
            for got, wanted in zip(*results, strict=True)
        ]
        note = "" if is_trained(path) else "  (random weights)"
        if plain:
            gap = (
                np.abs(plain.run(None, feed)[0] - results[1][0]).max() / np.abs(results[1][0]).max()
            )
            note += f"  (ONNX Runtime against itself: {gap:.1e})"
        placement = ours.report()["placement"]
        placed = {entry["node"] for entry in placement if entry["backend"].startswith(backend)}
        placed -= {entry["node"] for entry in placement if not entry["backend"].startswith(backend)}
        good = all(error <= model.tolerance for error in errors) and heavy <= placed
        passed = passed and good
        print(
            f"{'ok  ' if good else 'FAIL'} {model.name:28}{'x'.join(map(str, shape)):14}"
            f"error {max(errors):.1e}  {len(heavy & placed)} of {len(heavy)} products on {backend}"
            f"{note}",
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
