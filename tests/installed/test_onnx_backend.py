"""ONNX's node tests, through its own runner."""

import re
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import TensorProto, helper

import stepdown
from stepdown import onnx_backend

NOT_NUMBERS = {
    TensorProto.UNDEFINED,
    TensorProto.STRING,
    TensorProto.COMPLEX64,
    TensorProto.COMPLEX128,
}
RANDOM = r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)"
ROUNDED = r"test_dft_inverse(_opset19)?"
# PyTorch and ONNX Runtime both disagree with these.
OVERRULED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def counts(case):
    graph = onnx.load(Path(case.model_dir) / "model.onnx").graph
    kinds = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return (
        not any(node.domain for node in graph.node)
        and max(kinds) < TensorProto.BFLOAT16
        and not kinds & NOT_NUMBERS
    )


def test_cases_pass_or_are_refused_but_for_those_that_the_docs_list():
    counted = {
        case.name for case in onnx.backend.test.loader.load_model_tests(kind="node") if counts(case)
    }
    suite = onnx.backend.test.BackendTest(onnx_backend, __name__).test_cases[
        "OnnxBackendNodeModelTest"
    ]
    passed, wrong = set(), set()
    for method in unittest.defaultTestLoader.getTestCaseNames(suite):
        name = method.removesuffix("_cpu")
        if name == method:
            continue
        try:
            getattr(suite(method), method)()
            passed.add(name)
        except stepdown.Error as error:
            if error.code != "model.unsupported":
                wrong.add(name)
        except AssertionError:
            wrong.add(name)
    assert len(counted) == 1516
    # An unseeded Bernoulli draws the expected ten numbers now and then, by luck.
    assert len({name for name in passed & counted if not re.fullmatch(RANDOM, name)}) == 1484
    assert {name for name in wrong if not re.fullmatch(f"{RANDOM}|{ROUNDED}", name)} == OVERRULED


def test_the_inverse_transform_is_numpys():
    signal = np.random.default_rng(1).standard_normal((2, 60, 2))
    node = helper.make_node("DFT", ["x"], ["y"], inverse=1)
    (got,) = onnx_backend.run_node(node, [signal], opset_version=20)
    np.testing.assert_allclose(got @ [1, 1j], np.fft.ifft(signal @ [1, 1j]), atol=1e-14)


def test_an_absent_device_is_an_error():
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(stepdown.Error, match="TPU"):
        onnx_backend.run_node(helper.make_node("Abs", ["x"], ["y"]), [np.ones(1)], "TPU")
