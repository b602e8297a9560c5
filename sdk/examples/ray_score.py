"""ray_score.py MODEL ROWS.npy SCORES.npy: scores a data set on a Ray cluster.

The session is pickled to each actor, and probes the machine that it lands on. Ray restarts an actor
that dies, and gives its batches to another.
"""

import sys
from typing import Any

import numpy as np
import ray

import stepdown

Batch = dict[str, Any]


class Scorer:
    def __init__(self, session: stepdown.Session) -> None:
        self.session = session

    def __call__(self, batch: Batch) -> Batch:
        scores, *_ = self.session.run(batch["data"]).values()
        backend = self.session.report()["placement"][0]["backend"]
        return {"id": batch["id"], "scores": scores, "backend": [backend] * len(scores)}


def score(session: stepdown.Session, rows: Any, actors: int, scorer: type = Scorer) -> Any:
    """A data set of each row's id, its scores, and the backend that computed them."""
    items = [{"id": number, "data": row} for number, row in enumerate(rows)]
    return ray.data.from_items(items, override_num_blocks=8 * actors).map_batches(
        scorer,
        fn_constructor_args=(session,),
        batch_size=64,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=1,
    )


if __name__ == "__main__":
    model, given, result = sys.argv[1:]
    ray.init()
    # One CPU is left for reading. Ray gives each actor one, so each session takes one thread.
    count = max(1, int(ray.cluster_resources()["CPU"]) - 1)
    scored = score(stepdown.Session(model, threads=1), np.load(given), count).take_all()
    np.save(result, [row["scores"] for row in sorted(scored, key=lambda row: row["id"])])
