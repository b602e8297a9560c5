"""Trains a model on a Ray cluster, by averaging weights, as the segments of a database do.

The examples are cut into one shard for each worker. In a round, each worker starts from the same
weights and learns one epoch of a shard. The mean of their results is the round's model.

The driver holds the weights and the shards, so a worker that dies takes only its own round's work
with it. Another worker learns that shard again.
"""

import argparse
import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import ray
from numpy.typing import NDArray

import stepdown

Array = NDArray[Any]
Weights = dict[str, Array]

BATCH = 32
RECIPE: dict[str, Any] = {"optimizer": "adamw", "clip_norm": 1.0}


class Result(NamedTuple):
    weights: Weights
    examples: int
    loss: float
    backend: str
    warnings: list[str]  # Stepdown's, which would otherwise lie in the worker's log.


class Worker:
    """Its trainer probes the machine that it lands on, and keeps Adam's moments between rounds."""

    def __init__(self, model: bytes, seed: int, neighbours: int) -> None:
        with warnings.catch_warnings(record=True) as self.caught:
            # Those that share a machine divide its GPUs, or use the CPU if they don't all fit.
            self.trainer = stepdown.Trainer(model, seed=seed, workers=neighbours, **RECIPE)

    def learn(self, shard: tuple[Array, Array], weights: Weights, rate: float, seed: int) -> Result:
        inputs, targets = shard
        order = np.random.default_rng(seed).permutation(len(inputs))
        batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
        with warnings.catch_warnings(record=True) as caught:
            self.trainer.set_weights(weights)
            self.trainer.learning_rate = rate
            losses = [self.trainer.step(inputs[rows], targets[rows]) for rows in batches]
            learnt = self.trainer.weights()
        backend = self.trainer.report()["placement"][0]["backend"]
        messages = [str(each.message) for each in self.caught + caught]
        self.caught = []
        return Result(learnt, len(inputs), float(np.mean(losses)), backend, messages)


def start_workers(model: bytes, count: int, worker: type) -> dict[int, Any]:
    """By number. Ray gives each one CPU, and an even part of the cluster's GPUs."""
    gpus = ray.cluster_resources().get("GPU", 0)
    part_of_a_gpu = 1 / math.ceil(count / gpus) if gpus else 0
    machines = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    neighbours = math.ceil(count / len(machines))
    remote = ray.remote(num_cpus=1, num_gpus=part_of_a_gpu, scheduling_strategy="SPREAD")(worker)
    return {number: remote.remote(model, number, neighbours) for number in range(count)}


def learn_round(
    workers: dict[int, Any], shards: Sequence[Any], weights: Weights, rate: float, seed: int
) -> list[Result]:
    """A result for each shard. Workers that die are taken out of `workers`."""
    shared_weights = ray.put(weights)
    results: dict[int, Result] = {}
    while left := [shard for shard in range(len(shards)) if shard not in results]:
        if not workers:
            raise RuntimeError("Every worker has died.")
        jobs = [
            (shard, number, workers[number].learn.remote(shards[shard], shared_weights, rate, seed))
            for shard, number in zip(left, itertools.cycle(workers))
        ]
        for shard, number, job in jobs:
            try:
                results[shard] = ray.get(job)
            except ray.exceptions.RayActorError:
                if workers.pop(number, None) is not None:
                    warn(f"Worker {number} has died, and the others take its shard.")
                continue
            for message in results[shard].warnings:
                warn(f"Worker {number}: {message}")
    return [results[shard] for shard in range(len(shards))]


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def mean_weights(results: Sequence[Result]) -> Weights:
    """Each shard counts by its examples."""
    counts = [result.examples for result in results]
    return {
        name: np.average([result.weights[name] for result in results], axis=0, weights=counts)
        for name in results[0].weights
    }


class Momentum:
    """Starts a round ahead of the last mean, in the direction that the rounds have been taking.

    This is Nesterov's momentum, with a round's change in the place of a gradient.
    """

    def __init__(self, names: Sequence[str], momentum: float) -> None:
        self.momentum = momentum
        self.velocity: Weights = {name: np.zeros(()) for name in names}

    def next_start(self, start: Weights, mean: Weights) -> Weights:
        ahead = dict(mean)
        for name, velocity in self.velocity.items():
            self.velocity[name] = self.momentum * velocity + mean[name] - start[name]
            ahead[name] = mean[name] + self.momentum * self.velocity[name]
        return ahead


def train(
    model: bytes,
    inputs: Array,
    targets: Array,
    count: int,
    rounds: int,
    rate: float,
    worker: type = Worker,
) -> stepdown.Trainer:
    """Returns a trainer with the final weights, to evaluate or to save."""
    # It takes no step, so it leaves the GPUs to the workers.
    trained = stepdown.Trainer(model, backends="simd,reference", **RECIPE)
    start = trained.weights()
    # A shard must look like the whole, also if the examples are sorted by class.
    order = np.random.default_rng(0).permutation(len(inputs))
    shards = [ray.put((inputs[rows], targets[rows])) for rows in np.array_split(order, count)]
    workers = start_workers(model, count, worker)

    # A worker takes 1 / count of the steps that one alone would. A higher learning rate and the
    # momentum each make up for the root of that. Batch norm's statistics are only averaged.
    gain = math.sqrt(count)
    momentum = Momentum(trained.report()["training"]["weights"], 1 - 1 / gain)
    for number in range(rounds):
        cosine = (1 + math.cos(math.pi * number / rounds)) / 2
        results = learn_round(workers, shards, start, rate * gain * cosine, seed=number)
        mean = mean_weights(results)
        trained.set_weights(mean)
        start = momentum.next_start(start, mean)
        loss = np.mean([result.loss for result in results])
        backends = " ".join(result.backend for result in results)
        print(f"round {number + 1} of {rounds}: loss {loss:.4f}, on {backends}", flush=True)
    return trained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="an ONNX model with one input")
    parser.add_argument("inputs", type=Path, help=".npy, with the examples along the first axis")
    parser.add_argument("targets", type=Path, help=".npy, with their classes")
    parser.add_argument("output", type=Path, help="the trained model")
    parser.add_argument("--workers", type=int, help="default: one for each CPU of the cluster")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=0.001, help="as for one worker")
    given = parser.parse_args()

    inputs, targets = np.load(given.inputs), np.load(given.targets)
    if len(inputs) != len(targets):
        parser.error(f"there are {len(inputs)} inputs, but {len(targets)} targets")
    ray.init()
    cpus = int(ray.cluster_resources()["CPU"])
    count = given.workers or min(cpus, len(inputs))
    if not 1 <= count <= min(cpus, len(inputs)):
        parser.error(f"each worker needs an example, and one of the cluster's {cpus} CPUs")
    model = onnx.load(given.model).SerializeToString()  # With any weights that lie beside it.
    train(model, inputs, targets, count, given.rounds, given.learning_rate).save(given.output)


if __name__ == "__main__":
    main()
