"""Stepdown and its peers, each in a process of its own, through its maker's Python package."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from models import Feed

NAMES = ("Stepdown", "ONNX Runtime", "OpenVINO")  # Those that run ONNX files.
MODULES = dict(zip(NAMES, ("stepdown", "onnxruntime", "openvino"), strict=True))
MODULES["llama.cpp"] = "llama_cpp"

Runner = Callable[[Feed], Any]


def load(engine: str) -> Any:
    os.environ["CI"] = "true"  # Keeps OpenVINO from sending telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module(MODULES[engine])


def versions() -> str:
    """The CPU, and what is timed on it."""
    backends = load("Stepdown").backends()["backends"]
    device = next(each for each in backends if each["name"] == "onednn")["devices"][0]
    peers = [f"{name} {load(name).__version__.split('-')[0]}" for name in NAMES[1:]]
    onednn = f"oneDNN {device['libraries'][0]['version']}"
    return "; ".join([f"{device['name']}, {device['facts']}", onednn, *peers])


def exact_settings() -> Any:
    """For ONNX Runtime as the judge of answers. Without VNNI, its faster int8 products saturate."""
    settings = load("ONNX Runtime").SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    return settings


def open_model(engine: str, path: Path, threads: int | None, **options: object) -> Runner:
    """Fully optimised, in float32 unless `precision` is "fast". Without `threads`, each chooses."""
    exact = options.pop("exact", False)
    module = load(engine)
    if engine == "Stepdown":
        ours = module.Session(path, threads=threads, **{"backends": "onednn", **options})
        return lambda feed: [*ours.run(feed).values()]
    if engine == "ONNX Runtime":
        settings = exact_settings() if exact else module.SessionOptions()
        settings.intra_op_num_threads = threads or 0
        theirs = module.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        return lambda feed: theirs.run(None, feed)
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads or 0}
    if options.get("precision") != "fast":  # Its default is bfloat16, on a CPU that has it.
        hints["INFERENCE_PRECISION_HINT"] = "f32"
    core = module.Core()
    requests: list[Any] = []

    def run(feed: Feed) -> Any:
        # It is faster with fixed shapes, so it gets them unless told that they will vary.
        if not requests:
            model = core.read_model(path)
            if not options.get("varying"):
                model.reshape({name: array.shape for name, array in feed.items()})
            requests.append(core.compile_model(model, "CPU", hints).create_infer_request())
        return [*requests[0].infer(feed, share_inputs=True, share_outputs=True).values()]

    return run


def status_mebibytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def peak_mebibytes() -> float:
    return status_mebibytes("VmHWM")


class Resident:
    """What lives in an engine's process."""

    run: Runner

    @classmethod
    def start(
        cls, engine: str, path: Path, threads: int | None, feed: Feed, options: dict[str, object]
    ) -> tuple[float, float, Any]:
        """Seconds from the file to the first result, the peak MiB added, and the result."""
        load(engine)
        for part in path.parent.glob(path.name + "*"):  # Into the page cache, for everyone.
            with part.open("rb") as file:
                while file.read(1 << 16):
                    pass
        before, start = peak_mebibytes(), time.perf_counter()
        cls.run = open_model(engine, path, threads, **options)
        result = cls.run(feed)
        return time.perf_counter() - start, peak_mebibytes() - before, result

    @classmethod
    def times(cls, feeds: list[Feed], seconds: float) -> list[float]:
        """Milliseconds for each feed, over and over until the time is up."""
        time.sleep(0.06)  # For the last engine's threads to stop spinning.
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            for feed in feeds:
                start = time.perf_counter()
                cls.run(feed)
                times.append((time.perf_counter() - start) * 1000)
        return times


class Engine:
    def __init__(
        self, name: str, path: Path, threads: int | None, feed: Feed, **options: object
    ) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        started = self.process.submit(Resident.start, name, path, threads, feed, options)
        self.seconds_to_first, self.mebibytes, self.result = started.result()

    def __del__(self) -> None:
        self.process.shutdown()

    def times(self, feeds: list[Feed], seconds: float = 0) -> Future[list[float]]:
        return self.process.submit(Resident.times, feeds, seconds)
