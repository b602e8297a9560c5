"""Times generating text from 4-bit weights, beside ONNX Runtime and llama.cpp."""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engines import load, peak_mebibytes
from language_models import (
    CONVERSATIONS,
    SMOLLM2,
    Conversation,
    Logits,
    built,
    config_of,
    gguf_file,
    unrounded,
)
from tables import heading, table_row, target

ENGINES = tuple(CONVERSATIONS)
MIN_SPEED_RATIO = 1.5
PROMPT = 1000
STEPS = 64


@dataclass(frozen=True)
class Task:
    name: str
    past: int  # The tokens that are there already.
    tokens: int
    at_once: int


# In this order, each finds its past in the conversation.
TASKS = (
    Task("Reading a prompt of 1,000", 0, PROMPT, PROMPT),
    Task("Generating, 1,000 tokens in", PROMPT, STEPS, 1),
    Task("Generating, short context", 16, STEPS, 1),
)


def real_text(repository: str) -> list[int]:
    """Every engine is given the same tokens, whichever it would have chosen."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    prose = Path(hf_hub_download(repository, "README.md")).read_text()
    return list(np.resize(tokenizer.encode(prose).ids, PROMPT + STEPS).tolist())


class Speaker:
    """What lives in an engine's process."""

    conversation: Conversation
    text: list[int]
    mebibytes_before: float

    @classmethod
    def start(
        cls, engine: str, path: Path, threads: int, config: dict[str, Any], text: list[int]
    ) -> None:
        load(engine)
        cls.text = text
        cls.mebibytes_before = peak_mebibytes()
        cls.conversation = CONVERSATIONS[engine](path, threads, config)

    @classmethod
    def perform(cls, task: Task, take: Callable[[Logits], object]) -> None:
        cls.conversation.rewind(task.past)
        for first in range(task.past, task.past + task.tokens, task.at_once):
            take(cls.conversation.read(cls.text[first : first + task.at_once]))

    @classmethod
    def tokens_a_second(cls, task: Task) -> float:
        time.sleep(0.06)  # For the last engine's threads to stop spinning.
        start = time.perf_counter()
        cls.perform(task, lambda logits: logits[-1].argmax())
        return task.tokens / (time.perf_counter() - start)

    @classmethod
    def logits(cls, task: Task) -> Logits:
        rows: list[Logits] = []
        cls.perform(task, lambda logits: rows.append(logits.copy()))
        return np.concatenate(rows)

    @classmethod
    def mebibytes_added(cls) -> float:
        return peak_mebibytes() - cls.mebibytes_before


class Process:
    def __init__(self, engine: str, repository: str, threads: int, path: Path) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.call(
            Speaker.start, engine, path, threads, config_of(repository), real_text(repository)
        )

    def __del__(self) -> None:
        self.pool.shutdown()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self.pool.submit(function, *arguments).result()


def speed(repository: str, engines: list[str], threads: int, rounds: int) -> bool:
    """The engines take turns. The first round is a warm-up, in which the weights are read.
    A ratio is the median of the rounds' own, since the machine's speed drifts."""
    paths = [
        gguf_file(repository) if each == "llama.cpp" else built(repository, "int4")
        for each in engines
    ]
    processes = [
        Process(engine, repository, threads, path)
        for engine, path in zip(engines, paths, strict=True)
    ]
    rates: dict[Task, list[list[float]]] = {task: [[] for _ in engines] for task in TASKS}
    for _ in range(1 + rounds):
        for task in TASKS:
            for process, seen in zip(processes, rates[task], strict=True):
                seen.append(process.call(Speaker.tokens_a_second, task))

    ratios = [f"Over {peer}" for peer in engines[1:]]
    heading(f"Tokens a second, {threads} thread{'s' * (threads > 1)}", *engines, *ratios)
    lowest = np.inf
    for task in reversed(TASKS):
        timed = np.array(rates[task])[:, 1:]  # By engine and round.
        over_peers = np.median(timed[0] / timed[1:], axis=1)
        lowest = min(lowest, over_peers[0])
        cells = [f"{rate:.0f}" for rate in np.median(timed, axis=1)]
        print(table_row(task.name, *cells, *(f"{ratio:.2f}" for ratio in over_peers)))
    ours, *peers = (process.call(Speaker.mebibytes_added) for process in processes)
    cells = [f"{peak:.0f}" for peak in (ours, *peers)]
    print(table_row("Peak MiB added", *cells, *(f"{ours / peak:.2f}" for peak in peers)), "\n")
    return all(
        [
            target(
                "The lowest speed over ONNX Runtime's, 1.5 or more",
                lowest,
                lowest >= MIN_SPEED_RATIO,
            ),
            target("The memory over its, below 1", ours / peers[0], ours < peers[0]),
        ]
    )


def accuracy(repository: str) -> bool:
    """How far the logits of all the tasks are from those of the float32 model on ONNX Runtime. Most
    of that is the weights' doing, so the part that comes from an engine's rounding is given too."""

    def all_logits(engine: str, path: Path) -> Logits:
        process = Process(engine, repository, 2, path)
        return np.concatenate([process.call(Speaker.logits, task) for task in TASKS])

    def distance(one: Logits, other: Logits) -> float:
        return float(np.sqrt(np.square(one - other).mean(dtype=np.float64)))

    quantised = built(repository, "int4")
    in_float32 = all_logits("ONNX Runtime", built(repository, "fp32"))
    same_weights = all_logits("ONNX Runtime", unrounded(quantised))
    heading(
        "Logits' root mean square error",
        "Against float32",
        "Against the same weights, unrounded",
        "Same likeliest token as float32",
    )
    errors = []
    for engine in ENGINES[:2]:
        logits = all_logits(engine, quantised)
        errors.append(distance(logits, in_float32))
        agreement = (logits.argmax(1) == in_float32.argmax(1)).mean()
        cells = f"{errors[-1]:.4f}", f"{distance(logits, same_weights):.4f}", f"{agreement:.1%}"
        print(table_row(engine, *cells), flush=True)
    print()
    ratio = errors[0] / errors[1]
    return target("The error over ONNX Runtime's, 1 or less", ratio, ratio <= 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench text", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=("speed", "accuracy"), default=("speed", "accuracy")
    )
    parser.add_argument("--model", default=SMOLLM2, help="a Llama on Hugging Face")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without-llama-cpp", action="store_true")
    arguments = parser.parse_args()
    engines = list(ENGINES[:2] if arguments.without_llama_cpp else ENGINES)
    met = []
    if "speed" in arguments.only:
        met += [
            speed(arguments.model, engines, each, arguments.rounds) for each in arguments.threads
        ]
    if "accuracy" in arguments.only:
        met.append(accuracy(arguments.model))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
