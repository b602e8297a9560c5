"""What ONNX Runtime's own quantisers and optimisers make of small networks, against ONNX Runtime.

Each test names ops that the tool must have written, so that it can't pass on a model that a later
release of the tool leaves alone. Signed weights get `reduce_range`, since ONNX Runtime's sums
saturate on CPUs without VNNI.
"""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
import small_networks
from onnx import helper
from onnxruntime import GraphOptimizationLevel, quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import (
    HQQWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
    RTNWeightOnlyQuantConfig,
)
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import stepdown

pytestmark = pytest.mark.filterwarnings("ignore")

BACKENDS = ("onednn", "simd", "reference")
# The RMS of the error, as a share of the result's.
FLOAT32_ERROR = 2e-5
FLOAT16_ERROR = 3e-3
# A sum that differs in its last bit may round to another step, and later layers carry that on.
DYNAMIC_ERROR = 1e-2
STATIC_ERROR = 4e-2

UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
SIGNED = {"per_channel": True, "reduce_range": True}
# Shape inference can't see past a fused op, and the quantisers ask for this then.
FLOATS = {"DefaultTensorType": onnx.TensorProto.FLOAT}


class Model:
    """A network's file, and the tools that make other files of it."""

    def __init__(self, network, path):
        self.network, self.path = network, path

    def next(self):
        return Model(self.network, self.path.with_stem(self.path.stem + "+"))

    def feeds(self, batch=3, tokens=9):
        inputs = small_networks.inputs_of(self.network, batch, tokens)
        return {name: each.numpy() for name, each in inputs.items()}

    def optimised(self, kind, *, float16=False, **choices):
        options = FusionOptions(kind)
        vars(options).update(choices)
        sizes = small_networks.HEADS, small_networks.WIDTH
        result = optimize_model(str(self.path), kind, *sizes, optimization_options=options)
        if float16:
            result.convert_float_to_float16(keep_io_types=True)
        result.save_model_to_file(str(self.next().path))
        return self.next()

    def saved(self, level=GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        options.optimized_model_filepath = str(self.next().path)
        onnxruntime.InferenceSession(self.path, options)
        return self.next()

    def dynamic(self, **how):
        quantization.quantize_dynamic(self.path, self.next().path, extra_options=FLOATS, **how)
        return self.next()

    def static(self, **how):
        batches = iter([self.feeds(batch=8)])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(batches, None)

        extra = {"ForceQuantizeNoInputCheck": True}  # Or it fails at a Where.
        quantization.quantize_static(
            self.path, self.next().path, Reader(), extra_options=extra, **how
        )
        return self.next()

    def in_blocks(self, quantiser, **how):
        tool = quantiser(onnx.load(self.path), block_size=16, **how)
        tool.process()
        tool.model.save_model_to_file(str(self.next().path))
        return self.next()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(network, opset):
        path = tmp_path_factory.mktemp("exported") / "model.onnx"
        small_networks.export(network, path, opset)
        return path.read_bytes()

    return export


@pytest.fixture
def model(exported, tmp_path):
    def copy(network, opset=14):
        """Opset 14 has no LayerNormalization, but the optimisers write it all the same."""
        (tmp_path / "model.onnx").write_bytes(exported(network, opset))
        return Model(network, tmp_path / "model.onnx")

    return copy


def as_written(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def compare(model, ops, error, *, like=None, shapes=((3, 9), (1, 12), (4, 10))):
    """`like` stands in for a model that ONNX Runtime runs only on a GPU."""
    assert set(ops.split()) <= {node.op_type for node in onnx.load(model.path).graph.node}
    theirs = as_written((like or model).path)
    for backend in BACKENDS:
        ours = stepdown.Session(model.path, backends=backend)
        for batch, tokens in shapes:
            feeds = model.feeds(batch, tokens)
            (wanted,) = theirs.run(None, feeds)
            (got,) = ours.run(feeds).values()
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            assert np.linalg.norm(got - wanted) <= error * np.linalg.norm(wanted), backend


def compare_steps(model):
    """Gives each quantised node the inputs that it had in ONNX Runtime."""
    whole = onnx.load(model.path)
    del whole.graph.output[:]
    names = [name for node in whole.graph.node for name in node.output]
    whole.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    values = model.feeds()
    values |= zip(names, as_written(whole.SerializeToString()).run(names, values), strict=True)

    nodes = [node for node in whole.graph.node if node.op_type.startswith(("QLinear", "QGemm"))]
    assert nodes
    for node in nodes:
        fed = {name: values[name] for name in node.input if name in values}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), None)
            for name, each in fed.items()
        ]
        result = helper.make_empty_tensor_value_info(node.output[0])
        graph = helper.make_graph([node], "g", ports, [result], whole.graph.initializer)
        alone = helper.make_model(graph, opset_imports=whole.opset_import).SerializeToString()
        got, wanted = stepdown.Session(alone).run(fed)[result.name], values[result.name]
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(int), wanted.astype(int), atol=1, err_msg=node.name)


FUSED = {
    "bert": "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu",
    "gpt2": "FastGelu LayerNormalization SkipLayerNormalization",
    "vit": "BiasGelu LayerNormalization SkipLayerNormalization",
    "clip": "QuickGelu SkipLayerNormalization",
    "bart": "BiasGelu SkipLayerNormalization",
    "t5": "SimplifiedLayerNormalization SkipSimplifiedLayerNormalization",
}


@pytest.mark.parametrize("kind", FUSED)
def test_optimised_transformers(model, kind):
    plain = model(kind)
    compare(plain.optimised(kind, float16=True), FUSED[kind], FLOAT16_ERROR)
    optimised = plain.optimised(kind)
    compare(optimised, FUSED[kind], FLOAT32_ERROR)
    compare(optimised.dynamic(**SIGNED), "MatMulInteger", DYNAMIC_ERROR)


@pytest.mark.parametrize("how", [SIGNED, {"weight_type": QuantType.QUInt8}], ids=["int8", "uint8"])
def test_bert_optimised_quantised_and_saved(model, how):
    quantised = model("bert").optimised("bert").dynamic(**how)
    compare(quantised, "QAttention QEmbedLayerNormalization", DYNAMIC_ERROR)
    compare(quantised.saved(), "QAttention DynamicQuantizeMatMul", DYNAMIC_ERROR)


def test_optional_fusions(model):
    plain = model("bert")
    optimised = plain.optimised("bert", use_multi_head_attention=True)
    compare(optimised, "MultiHeadAttention", FLOAT32_ERROR)
    plain = model("gpt2")
    optimised = plain.optimised("gpt2", enable_gemm_fast_gelu=True)
    compare(optimised, "GemmFastGelu", FLOAT32_ERROR, like=plain)


@pytest.mark.parametrize("network", ["t5 encoder bias", "t5 decoder bias"])
def test_relative_positions(model, network):
    plain = model(network)
    shapes = ((2, 9), (1, 140), (2, 33))  # The last bucket starts before 128.
    compare(plain.optimised("t5"), "RelativePositionBias", FLOAT32_ERROR, like=plain, shapes=shapes)


def test_diffusion(model):
    plain = model("unet")
    ops = "NhwcConv GroupNorm SkipGroupNorm BiasSplitGelu BiasAdd MultiHeadAttention"
    compare(plain.optimised("unet"), ops, FLOAT32_ERROR, like=plain)
    compare(plain.optimised("unet", float16=True), ops, FLOAT16_ERROR, like=plain)
    compare(plain.optimised("vae"), "NhwcConv GroupNorm", FLOAT32_ERROR, like=plain)


def test_saved_after_optimising(model):
    compare(model("cnn").saved(), "FusedConv FusedGemm", FLOAT32_ERROR)
    compare(model("bert").saved(), "FusedMatMul LayerNormalization", FLOAT32_ERROR)


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantised_lstm(model, per_channel):
    quantised = model("lstm").dynamic(per_channel=per_channel, reduce_range=True)
    compare(quantised, "DynamicQuantizeLSTM", DYNAMIC_ERROR)


QLINEAR = {
    "cnn": "QLinearConv QGemm QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid QLinearConcat "
    "QLinearWhere QLinearAveragePool QLinearGlobalAveragePool QLinearSoftmax",
    "vit": "QLinearMatMul QLinearAdd QLinearConcat QLinearSoftmax",
}


@pytest.mark.parametrize("how", [SIGNED, UNSIGNED], ids=["int8", "uint8"])
@pytest.mark.parametrize("network", QLINEAR)
def test_static_operators(model, network, how):
    quantised = model(network).static(quant_format=QuantFormat.QOperator, **how)
    compare(quantised, QLINEAR[network], STATIC_ERROR)
    compare_steps(quantised)


@pytest.mark.parametrize("network", QLINEAR)
def test_static_pairs(model, network):
    plain = model(network)
    wide = plain.static(activation_type=QuantType.QUInt16, weight_type=QuantType.QInt16)
    compare(wide, "QuantizeLinear", 1e-3)
    compare(plain.static(**SIGNED), "QuantizeLinear", STATIC_ERROR)
    saved = plain.static(**UNSIGNED).saved()
    compare(saved, "QLinearAdd QLinearSoftmax", STATIC_ERROR)
    compare_steps(saved)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_bitsandbytes_blocks(model, kind):
    plain = model("bert")
    compare(plain.in_blocks(MatMulBnb4Quantizer, quant_type=kind), "MatMulBnb4", FLOAT32_ERROR)
    half = plain.optimised("bert", float16=True)
    compare(half.in_blocks(MatMulBnb4Quantizer, quant_type=kind), "MatMulBnb4", FLOAT16_ERROR)


@pytest.mark.parametrize(
    ("ops", "how"),
    [
        ("MatMulNBits GatherBlockQuantized", {"op_types_to_quantize": ("MatMul", "Gather")}),
        ("MatMulNBits", {"bits": 8, "is_symmetric": True}),
        ("MatMulNBits", {"algo_config": HQQWeightOnlyQuantConfig(block_size=16)}),
        ("MatMulNBits", {"algo_config": RTNWeightOnlyQuantConfig()}),
        ("DequantizeLinear", {"quant_format": QuantFormat.QDQ}),
    ],
)
def test_integer_blocks(model, ops, how):
    compare(model("bert", opset=17).in_blocks(MatMulNBitsQuantizer, **how), ops, FLOAT32_ERROR)


@pytest.mark.parametrize(
    ("attribute", "remedy"),
    [("do_rotary", "published for CPUs"), ("past_present_share_buffer", "cache grows")],
)
def test_a_refused_form_of_attention_says_what_to_use(model, attribute, remedy):
    optimised = model("bert").optimised("bert")
    edited = onnx.load(optimised.path)
    (attention,) = (node for node in edited.graph.node if node.op_type == "Attention")
    attention.attribute.append(helper.make_attribute(attribute, 1))
    with pytest.raises(stepdown.Error, match=f"(?s)model.unsupported.*{attribute}.*{remedy}"):
        stepdown.Session(edited.SerializeToString()).run(optimised.feeds())
