"""DLPack in Python: with PyTorch and NumPy on the CPU, and with a host on a simulated GPU."""

import gc
import pickle
import sys

import numpy as np
import onnx
import pytest
import torch
from conftest import HERE, model_of, run, simulated
from onnx import TensorProto, helper

import stepdown


def transposer(number):
    model = model_of([helper.make_node("Transpose", ["x"], ["y"])], [("x", number, ["a", "b"])])
    return stepdown.Session(model.SerializeToString(), backends="reference")


@pytest.mark.parametrize(
    ("number", "dtype", "shown"),
    [
        (TensorProto.FLOAT, torch.float32, "float32"),
        (TensorProto.FLOAT16, torch.float16, "float16"),
        (TensorProto.BFLOAT16, torch.bfloat16, "bfloat16"),
        (TensorProto.INT64, torch.int64, "int64"),
        (TensorProto.BOOL, torch.bool, "bool"),
    ],
)
def test_without_a_gpu_outputs_are_tensors_of_the_cpu(number, dtype, shown):
    session = transposer(number)
    x = torch.tensor([[0, 1, 1], [0, 0, 1]], dtype=dtype)
    y = session.run(x, device_outputs=True)["y"]
    assert (y.device, y.shape, str(y.dtype)) == ("cpu", (3, 2), shown)
    assert y.numpy().tolist() == np.asarray(y).tolist() == x.T.tolist()
    assert session.run(y)["y"].tolist() == x.tolist()
    shared = torch.from_dlpack(y)
    assert shared.data_ptr() == torch.from_dlpack(y).data_ptr()
    del session, y
    gc.collect()
    assert shared.dtype == dtype and torch.equal(shared, x.T)


def test_numpy_shares_an_output_unless_it_asks_for_a_copy():
    y = transposer(TensorProto.FLOAT).run([[1, 2]], device_outputs=True)["y"]
    assert np.shares_memory(np.from_dlpack(y), np.from_dlpack(y))
    assert not np.shares_memory(np.from_dlpack(y), np.from_dlpack(y, copy=True))
    assert np.from_dlpack(y).tolist() == [[1], [2]]


def test_an_empty_output_is_shared():
    y = transposer(TensorProto.FLOAT).run(torch.zeros(0, 3), device_outputs=True)["y"]
    assert torch.from_dlpack(y).shape == y.numpy().shape == (3, 0)


def test_a_stream_must_be_one():
    for stream in ("default", -1, True):
        with pytest.raises(stepdown.Error, match=r"not a CUDA stream.*argument\.invalid"):
            transposer(TensorProto.FLOAT).run([[1]], stream=stream)


def test_a_name_is_not_taken_for_true_and_a_tensor_says_how_to_pickle_it():
    session = transposer(TensorProto.FLOAT)
    with pytest.raises(TypeError, match="True or False"):
        session.run([[1]], device_outputs="cpu")
    (output,) = session.run([[1]], device_outputs=True, stream=np.int64(0)).values()
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(output)


@pytest.mark.parametrize("capsule", [BufferError("it is sparse"), "no capsule"])
def test_a_producer_that_fails_gives_a_reason(capsule):
    class Producer:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **_):
            if isinstance(capsule, Exception):
                raise capsule
            return capsule

    with pytest.raises(stepdown.Error, match=r"'x' can't be shared.*input\.device"):
        transposer(TensorProto.FLOAT).run(Producer())


# On the second machine, the host's cuda:0 is the second card.
@pytest.mark.parametrize(
    ("machine", "visible"), [("healthy", "0"), ("first_gpu_is_temperamental", "1,0")]
)
def test_a_host_with_tensors_on_the_gpu(tmp_path, machine, visible):
    nodes = [helper.make_node("Neg", ["x"], ["n"]), helper.make_node("Add", ["n", "y"], ["z"])]
    inputs = [("x", TensorProto.FLOAT, ["n"]), ("y", TensorProto.FLOAT, [1])]
    onnx.save(model_of(nodes, inputs), tmp_path / "model.onnx")
    host = [sys.executable, HERE / "gpu_host.py", tmp_path / "model.onnx"]
    run(*simulated(machine), "env", f"CUDA_VISIBLE_DEVICES={visible}", *host)
