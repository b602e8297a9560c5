"""Times training beside PyTorch on the CPU, with the same data, optimiser and threads."""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

import stepdown
from exports import FOLDER
from tables import Row, heading, target

sys.path.append(str(Path(__file__).parents[1] / "demo"))


@dataclass(frozen=True)
class Task:
    name: str
    batch: tuple[int, ...]
    steps: int  # In a round.
    optimizer: str
    wanted: float

    def network(self) -> Any:
        torch.manual_seed(0)
        return (
            import_module("train_lenet").lenet()
            if self.batch[1] == 1
            else torchvision.models.resnet18()
        )


TASKS = [
    Task("LeNet, an epoch of 60,000 by 64, Adam", (64, 1, 28, 28), 938, "adam", 1.3),
    Task("ResNet-18, a step of 32, SGD with momentum", (32, 3, 224, 224), 1, "sgd", 1),
]


def step_of(task: Task, is_ours: bool, threads: int) -> Callable[[Any, Any], float]:
    network = task.network()
    momentum = {"momentum": 0.9} if task.optimizer == "sgd" else {}
    if is_ours:
        path = FOLDER / "training.onnx"
        import_module("train_lenet").export_for_training(
            network, torch.zeros(2, *task.batch[1:]), path
        )
        return stepdown.Trainer(
            path,
            "cross_entropy",
            task.optimizer,
            1e-3,
            momentum=momentum.get("momentum", 0),
            backends="onednn",
            threads=threads,
        ).step
    torch.set_num_threads(threads)
    kind = torch.optim.SGD if momentum else torch.optim.Adam
    optimizer = kind(network.parameters(), lr=1e-3, **momentum)

    def step(x: Any, classes: Any) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x), classes)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


class Resident:
    """What lives in an engine's process."""

    step: Callable[[Any, Any], float]
    batches: list[Any]

    @classmethod
    def start(cls, task: Task, is_ours: bool, threads: int) -> list[float]:
        """The losses of the first two steps."""
        cls.step = step_of(task, is_ours, threads)
        torch.manual_seed(1)
        cls.batches = [
            (torch.rand(task.batch), torch.randint(10, task.batch[:1])) for _ in range(task.steps)
        ]
        return [cls.step(*cls.batches[0]) for _ in range(2)]

    @classmethod
    def time(cls) -> float:
        time.sleep(0.06)  # For the other engine's threads to stop spinning.
        start = time.perf_counter()
        for batch in cls.batches:
            cls.step(*batch)
        return (time.perf_counter() - start) * 1000


def timed(task: Task, threads: int, rounds: int) -> Row:
    row = Row(f"{task.name}, {threads} thread{'s' * (threads > 1)}", [[], []])
    engines = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(2)]
    ours, theirs = (
        each.submit(Resident.start, task, each is engines[0], threads).result() for each in engines
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    for turn in range(rounds):
        for i in np.roll(range(2), turn):
            row.rounds[i].append(engines[i].submit(Resident.time).result())
    for each in engines:
        each.shutdown()
    return row


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench train", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    FOLDER.mkdir(parents=True, exist_ok=True)
    heading(
        "Milliseconds",
        "Stepdown",
        f"PyTorch {torch.__version__}",
        "Speed over PyTorch's (quartiles)",
    )
    ratios: dict[Task, list[float]] = {task: [] for task in TASKS}
    for task, threads in product(TASKS, (1, 2)):
        row = timed(task, threads, rounds)
        print(row.text(), flush=True)
        ratios[task].append(row.ratios(1)[1])
    print()
    met = [
        target(f"{task.name}: {task.wanted} or more", min(each), min(each) >= task.wanted)
        for task, each in ratios.items()
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
