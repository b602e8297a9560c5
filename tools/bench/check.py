"""Fetches the real models and compares Stepdown's answers with ONNX Runtime's."""

import argparse
import sys

import onnx
import onnxruntime

import stepdown
from corpus import ALL_MODELS, any_named
from engines import exact_settings
from exports import is_trained
from models import GPT2, Model, generate

HEAVY_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "LSTM", "Attention")


def heavy_nodes(graph: onnx.GraphProto) -> set[str]:
    """The products that depend on an input. Any other is folded into a constant."""
    varying = {each.name for each in graph.input}
    heavy = set()
    for node in graph.node:
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        if node.op_type in HEAVY_OPS:
            heavy.add(node.name)
    return heavy


def check(model: Model, backend: str) -> bool:
    path = model.path
    heavy = heavy_nodes(onnx.load(path, load_external_data=False).graph)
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
        error = model.error(*results)
        note = "" if is_trained(path) else "  (random weights)"
        if plain:
            gap = model.error(plain.run(None, feed), results[1])
            note += f"  (ONNX Runtime against itself: {gap:.1e})"
        placement = ours.report()["placement"]
        placed = {entry["node"] for entry in placement if entry["backend"].startswith(backend)}
        placed -= {entry["node"] for entry in placement if not entry["backend"].startswith(backend)}
        good = error <= model.tolerance and heavy <= placed
        passed = passed and good
        print(
            f"{'ok  ' if good else 'FAIL'} {model.name:28}{'x'.join(map(str, shape)):14}"
            f"error {error:.1e}  {len(heavy & placed)} of {len(heavy)} products on {backend}"
            f"{note}",
            flush=True,
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", type=any_named, default=ALL_MODELS)
    parser.add_argument("--backend", default="onednn")
    arguments = parser.parse_args()
    results = [check(model, arguments.backend) for model in arguments.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
