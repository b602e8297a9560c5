"""Counts the GPU plugins' launches, copies and bytes on the simulator. It times nothing."""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engines import load
from language_models import SMOLLM2, built, feed_for, unrounded
from models import MINILM, RESNET50, Feed, Model
from tables import heading, table_row, target

ROOT = Path(__file__).parents[2]
CACHED_TOKENS = 520  # Just past a doubling of the cache, so that no counted token causes one.


@dataclass
class Counts:
    launches: int  # Our kernels, and the libraries' products and convolutions.
    launches_by_call: int  # Those of them that no graph held.
    graph_launches: int
    copies: int
    bytes_up: int
    bytes_down: int
    traffic: int

    def row(self, label: str) -> str:
        *cells, traffic = astuple(self)
        return table_row(label, *(f"{cell:,}" for cell in cells), f"{traffic / 1e6:,.0f}")


COUNTERS = {
    "launches": ["kernels run", "cuBLAS products", "cuDNN executions"],
    "launches_by_call": [
        "cuLaunchKernel",
        "cublasGemmStridedBatchedEx",
        "cublasLtMatmul",
        "cudnnBackendExecute",
    ],
    "graph_launches": ["cuGraphLaunch"],
    "copies": ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"],
    "bytes_up": ["bytes to device"],
    "bytes_down": ["bytes to host"],
    "traffic": ["bytes moved by kernels"],
}


def counter(name: str) -> ctypes.c_int64:
    """Of the simulated driver, which a session must have loaded."""
    function = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).gpusim_counter
    function.restype = ctypes.c_void_p
    return ctypes.c_int64.from_address(function(name.encode()))


def counted(run: Callable[[], Any]) -> tuple[Counts, Any]:
    for names in COUNTERS.values():
        for name in names:
            counter(name).value = 0
    counter("traffic is measured").value = 1
    result = run()
    counter("traffic is measured").value = 0
    totals = {key: sum(counter(name).value for name in names) for key, names in COUNTERS.items()}
    return Counts(**totals), result


def open_session(path: str, backend: str, precision: str = "exact") -> Any:
    """PyTorch has brought the real cuBLAS and cuDNN, which would be found before the machine's."""
    root = Path(os.environ["GPUSIM_ROOT"])
    folders = [root / "usr/local/cuda/lib64", root / "opt/cudnn/lib"]
    options = {"backends": backend, "precision": precision, "library_path": folders}
    return load("Stepdown").Session(path, strict=True, **options)


def expected(path: str, feed: Feed) -> list[Any]:
    runtime = load("ONNX Runtime")
    return list(runtime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feed))


def require_close(label: str, error: float, tolerance: float = 1e-3) -> None:
    if not error < tolerance:
        raise SystemExit(
            f"{label} is off by {error:.2g} from ONNX Runtime, so its counts are void."
        )


def count_run(
    model: Model, path: str, backend: str, batch: int, precision: str = "exact"
) -> Counts:
    """At batch 1, a steady run. At batch 32 the first, since the simulator takes minutes for it."""
    label = f"{model.name} on `{backend}`, batch {batch}"
    if precision != "exact":
        label += f", `precision={precision}`"
    feed = model.feed((batch, *model.timed_item))
    session = open_session(path, backend, precision)
    session.prepare({name: array.shape for name, array in feed.items()})
    for _ in range(2 if batch == 1 else 0):
        session.run(feed)
    counts, outputs = counted(lambda: session.run(feed))
    error = model.error(list(outputs.values()), expected(path, feed))
    require_close(label, error, 1e-3 if precision == "exact" else 2e-2)
    print(counts.row(label), flush=True)
    return counts


def count_token(path: str) -> tuple[Counts, int]:
    """Also gives the bytes of what is new in a token: its inputs, its logits, and twice its rows of
    the cache, which go to the host's copy and from there to their place."""
    label = f"A token of SmolLM2-135M in 4 bits, {CACHED_TOKENS} cached"
    session = open_session(path, "cudnn")
    random = np.random.default_rng(0)
    past = {
        port.name: random.standard_normal((1, 3, CACHED_TOKENS, 64), np.float32)
        for port in session.inputs
        if port.name.startswith("past")
    }
    state = session.state()
    tokens = [504, 3575, 282, 4649, 314]
    for index, token in enumerate(tokens[:-1]):
        feed = feed_for([token], CACHED_TOKENS + index)
        session.run(feed | past if index == 0 else feed, state=state)
    feed = feed_for(tokens[-1:], state.length)
    counts, outputs = counted(lambda: session.run(feed, state=state))

    wanted = expected(path, feed_for(tokens, CACHED_TOKENS) | past)[0][0, -1]
    require_close(label, np.abs(outputs["logits"][0, -1] - wanted).max() / np.abs(wanted).max())
    print(counts.row(label), flush=True)
    rows = sum(array.nbytes for array in past.values()) // CACHED_TOKENS
    return counts, sum(array.nbytes for array in feed.values()) + wanted.nbytes + 2 * rows


def count_all(minilm: str, resnet: str, decoder: str) -> list[bool]:
    heading(
        "Work",
        "Launches",
        "Outside a graph",
        "Graphs",
        "Copies",
        "Bytes up",
        "Bytes down",
        "Kernels' MB",
    )
    steady = count_run(MINILM, minilm, "cudnn", 1)
    token, new_bytes = count_token(decoder)
    count_run(RESNET50, resnet, "cudnn", 1)
    # Beside each, the GB that the kernels of version 0.1 move.
    batches = {
        "MiniLM": (count_run(MINILM, minilm, "cudnn", 32), 1.87),
        "ResNet-50": (count_run(RESNET50, resnet, "cublas", 32), 5.7),
        "Fast ResNet-50": (count_run(RESNET50, resnet, "cublas", 32, "fast"), 5.7),
    }
    print()
    crossing = (token.bytes_up + token.bytes_down) / new_bytes
    met = [
        target("MiniLM's launches, at most 60", steady.launches, steady.launches <= 60),
        target("A token's launches, at most 350", token.launches, token.launches <= 350),
        target("MiniLM's graph launches, 1", steady.graph_launches, steady.graph_launches == 1),
        target("A token's graph launches, 1", token.graph_launches, token.graph_launches == 1),
        target("A token's bytes on the bus over its new ones, 1", crossing, crossing < 1.005),
    ]
    for name, (counts, released) in batches.items():
        share = counts.traffic / 1e9 / released
        met.append(target(f"{name}'s bytes over those of version 0.1, half", share, share <= 0.5))
    return met


def bias_instructions() -> float:
    """For each element in float32: all that the kernel has, though a thread takes only one side of
    each branch. A thread has four elements."""
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    nvcc = re.findall("^STEPDOWN_NVCC:FILEPATH=(.*)", cache, re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.ptx")
        flags = [
            "-std=c++17",
            "-ptx",
            "-arch=compute_90",
            "-I.",
            "-Isdk/include",
            "-o",
            str(output),
        ]
        subprocess.run([nvcc, *flags, "plugins/cuda/kernels/kernels.cu"], check=True, cwd=ROOT)
        body = output.read_text().split(".entry sum_f32(")[1].split("\n}")[0]
    return len(re.findall(r"^\s+[@a-z].*;", body, re.MULTILINE)) / 4


def main() -> int:
    if len(sys.argv) > 1:  # On the simulated machine, which has no way to the models' hub.
        return 0 if all(count_all(*sys.argv[1:])) else 1
    files = [MINILM.path, RESNET50.path, unrounded(built(SMOLLM2, "int4"))]
    simulate = [ROOT / "build/tests/simulate", "healthy", sys.executable, __file__]
    status = subprocess.run(list(map(str, simulate + files)), check=False).returncode
    each = bias_instructions()
    is_met = target("PTX instructions for each element of a bias, under 20", each, each < 20)
    return 0 if status == 0 and is_met else 1


if __name__ == "__main__":
    sys.exit(main())
