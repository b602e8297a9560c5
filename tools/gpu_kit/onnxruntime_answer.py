"""usage: onnxruntime_answer.py FOLDER

Runs FOLDER/model.onnx on ONNX Runtime's CPU provider. Each input is a file of its name that holds
only its elements, and so is the result, FOLDER/answer.
"""

import sys
from pathlib import Path

from peer import import_or_skip, note


def main(folder: Path) -> None:
    onnxruntime = import_or_skip("onnxruntime")
    numpy = import_or_skip("numpy")
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    types = {"tensor(float)": "float32", "tensor(int64)": "int64"}
    feeds = {
        port.name: numpy.fromfile(folder / port.name, types[port.type]).reshape(port.shape)
        for port in session.get_inputs()
    }
    session.run(None, feeds)[0].tofile(folder / "answer")
    note(f"The expected answers are those of ONNX Runtime {onnxruntime.__version__} on the CPU.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
