"""ray_host.py FOLDER GPUS ROUNDS RATE: the Ray training example, on a simulated machine's cluster.

It trains FOLDER/fresh.onnx with four workers, of which one is killed, and writes FOLDER/four.onnx.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import ray

import stepdown

EXAMPLE = Path(stepdown.__file__).parent / "share/stepdown/examples/ray_train.py"


def main(folder, gpus, rounds, rate):
    example = runpy.run_path(EXAMPLE)

    class Mortal(example["Worker"]):
        """The second worker is killed after ten steps of the third round."""

        def __init__(self, model, seed, neighbours):
            super().__init__(model, seed, neighbours)
            self.is_doomed = seed == 1

        def learn(self, shard, weights, rate, seed):
            if self.is_doomed and seed == 2:
                super().learn((shard[0][:320], shard[1][:320]), weights, rate, seed)
                os.kill(os.getpid(), signal.SIGKILL)
            return super().learn(shard, weights, rate, seed)

    # PyTorch has brought the real cuBLAS and cuDNN, which would be found before the machine's.
    root = os.environ["GPUSIM_ROOT"]
    os.environ["STEPDOWN_LIBRARY_PATH"] = f"{root}/usr/local/cuda/lib64:{root}/opt/cudnn/lib"
    ray.init(
        address="local",
        num_cpus=4,
        num_gpus=gpus,
        object_store_memory=200 << 20,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    try:
        model = (folder / "fresh.onnx").read_bytes()
        inputs, targets = np.load(folder / "inputs.npy"), np.load(folder / "targets.npy")
        trained = example["train"](model, inputs, targets, 4, rounds, rate, Mortal)
        trained.save(folder / "four.onnx")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
