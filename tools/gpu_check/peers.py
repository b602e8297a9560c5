"""Times one peer on a folder of the five architectures, and prints the milliseconds as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

Run = Callable[[], object]


def onnx_runtime(model: Path, kind: str, device: str) -> Run:
    import numpy as np
    import onnxruntime

    provider = f"{device.upper()}ExecutionProvider"
    if device == "cuda" and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(model, providers=[(provider, {"use_tf32": "0"})])
    if session.get_providers()[0] != provider:
        raise SystemExit(f"its {provider} is not available")
    feed = {
        port.name: np.ones(port.shape, "int64" if "int" in port.type else kind)
        for port in session.get_inputs()
    }
    return lambda: session.run(None, feed)


def pytorch(name: str, kind: str, batch: int, device: str) -> Run:
    import torch

    from networks import network_and_input

    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("it finds no CUDA device")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    network, given = network_and_input(name, batch)
    network = network.eval().to(device, getattr(torch, kind))
    if given.is_floating_point():
        given = given.to(getattr(torch, kind))
    return lambda: network(given.to(device)).cpu()


def median_milliseconds(run: Run) -> float:
    for _ in range(3):
        run()
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("ONNX Runtime", "PyTorch"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=("float32", "float16"))
    parser.add_argument("batch", type=int)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    given = parser.parse_args()
    times = {
        model.stem: median_milliseconds(
            pytorch(model.stem, given.kind, given.batch, given.device)
            if given.peer == "PyTorch"
            else onnx_runtime(model, given.kind, given.device)
        )
        for model in given.folder.glob("*.onnx")
    }
    print(json.dumps(times))


if __name__ == "__main__":
    main()
