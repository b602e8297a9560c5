"""The Ray Data example, on a real local cluster of two unlike nodes."""

import os
import runpy
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import ray
from conftest import LENET
from ray.cluster_utils import Cluster

import stepdown


def test_no_row_is_lost_when_a_worker_is_killed(tmp_path, monkeypatch):
    example = runpy.run_path(
        Path(stepdown.__file__).parent / "share/stepdown/examples/ray_score.py"
    )
    mark = tmp_path / "killed"

    class Mortal(example["Scorer"]):
        def __call__(self, batch):
            if 500 in batch["id"] and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    rows = np.random.default_rng(1).random((1000, 1, 28, 28), dtype=np.float32)
    session = stepdown.Session(LENET, threads=1)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    node = {"node_ip_address": "127.0.0.1", "num_cpus": 2, "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        # On the second node, the onednn plugin is damaged.
        (tmp_path / "libstepdown_onednn.so").write_text("no library")
        with monkeypatch.context() as there:
            there.setenv("STEPDOWN_PLUGIN_PATH", str(tmp_path))
            cluster.add_node(**node)
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
        scored = example["score"](session, rows, 3, Mortal).take_all()
    finally:
        ray.shutdown()
        cluster.shutdown()

    scored.sort(key=lambda row: row["id"])
    assert mark.exists()
    assert [row["id"] for row in scored] == list(range(1000))
    assert {row["backend"] for row in scored} == {"onednn:0", "simd:0"}
    (wanted,) = onnxruntime.InferenceSession(LENET).run(None, {"image": rows})
    np.testing.assert_allclose([row["scores"] for row in scored], wanted, atol=1e-5)
