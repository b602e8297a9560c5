"""States, on models as their makers export them."""

import copy
import importlib.metadata
import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import stepdown

LAYERS = 2
PARTS = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
TEXT = torch.arange(12)[None] * 7 % 50


def cache_of(tensors):
    cache = transformers.DynamicCache()
    for layer in range(LAYERS):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def tensors_of(cache):
    return [part for each in cache.layers for part in (each.keys, each.values)]


class LlamaStep(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 96}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(
            num_hidden_layers=LAYERS,
            initializer_range=0.2,
            attn_implementation=attention,
            **sizes,
            **heads,
        )
        self.network = transformers.LlamaForCausalLM(config)

    def forward(self, tokens, mask, positions, past):
        cache = cache_of(past)
        return self.network(tokens, mask, positions, past_key_values=cache).logits, *tensors_of(
            cache
        )


class WhisperStep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 50, "d_model": 32, "decoder_ffn_dim": 64, "pad_token_id": 0}
        heads = {"decoder_attention_heads": 2, "encoder_attention_heads": 2}
        config = transformers.WhisperConfig(
            decoder_layers=LAYERS,
            encoder_layers=1,
            init_std=0.2,
            attn_implementation="eager",
            **sizes,
            **heads,
        )
        self.network = transformers.WhisperModel(config).decoder

    def forward(self, tokens, sound, past):
        cache = transformers.EncoderDecoderCache(cache_of(past), transformers.DynamicCache())
        said = self.network(tokens, encoder_hidden_states=sound, past_key_values=cache)
        return said.last_hidden_state, *tensors_of(cache.self_attention_cache)


def exported(step, inputs, path, dynamo=False):
    """Each input's second axis is free, and so is the length of the past."""
    pasts = [f"past_key_values.{part}" for part in PARTS]
    free = torch.export.Dim.DYNAMIC
    if dynamo:
        axes = {"dynamic_shapes": (*[{1: free}] * len(inputs), [{2: free}] * len(pasts))}
    else:
        axes = {
            "dynamic_axes": {name: {1: name} for name in inputs}
            | {name: {2: "past"} for name in pasts}
        }
    torch.onnx.export(
        step.eval(),
        (*inputs.values(), [torch.zeros(1, 2, 5, 16) for _ in pasts]),
        path,
        input_names=[*inputs, *pasts],
        output_names=["logits", *(f"present.{part}" for part in PARTS)],
        dynamo=dynamo,
        **axes,
    )
    return stepdown.Session(path)


def llama_inputs(first, end):
    return {
        "input_ids": TEXT[:, first:end],
        "attention_mask": torch.ones(1, end, dtype=torch.int64),
        "position_ids": torch.arange(first, end)[None],
    }


def assert_generates(session, inputs_for, wanted, trace):
    """Gives the kernels of the last step."""
    state = session.state()
    for end in (4, 5, 6, 11, 12):
        first = state.length
        with session.trace(trace):
            outputs = session.run(inputs_for(first, end), state=state)
        assert list(outputs) == ["logits"]
        np.testing.assert_allclose(outputs["logits"], wanted[:, first:end].detach(), atol=1e-4)
    events = json.loads(trace.read_text())["traceEvents"]
    kernels = [each for each in events if each["cat"] == "kernel"]
    return [each["args"]["kernel"] for each in kernels]


@pytest.mark.parametrize(
    ("attention", "dynamo"), [("eager", False), ("sdpa", False), ("sdpa", True)]
)
def test_a_llama_gives_pytorchs_logits_from_fused_kernels(tmp_path, attention, dynamo):
    torch.manual_seed(0)
    step = LlamaStep(attention)
    session = exported(step, llama_inputs(5, 8), tmp_path / "m.onnx", dynamo)
    kernels = assert_generates(session, llama_inputs, step.network(TEXT).logits, tmp_path / "t")
    counts = [kernels.count(name) for name in ("attention", "rotary", "RMS norm")]
    assert counts == [LAYERS, 2 * LAYERS, 2 * LAYERS + 1]


def test_whispers_decoder(tmp_path):
    torch.manual_seed(0)
    step, sound = WhisperStep(), torch.randn(1, 30, 32)

    def inputs_for(first, end):
        return {"input_ids": TEXT[:, first:end], "sound": sound}

    session = exported(step, inputs_for(5, 8), tmp_path / "m.onnx")
    wanted = step.network(TEXT, encoder_hidden_states=sound).last_hidden_state
    assert (
        assert_generates(session, inputs_for, wanted, tmp_path / "t").count("attention")
        == 2 * LAYERS
    )


@pytest.fixture
def detector():
    return importlib.metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad.onnx"
    )


def test_a_voice_detector_gives_onnxruntimes_answers(detector):
    ours, theirs = stepdown.Session(detector), onnxruntime.InferenceSession(detector)
    state, carried = ours.state({"stateN": "state"}), np.zeros((2, 3, 128), "f4")
    time = np.arange(3 * 20 * 576).reshape(3, 20, 576) / 16000
    hum = sum(np.sin(2 * np.pi * 140 * n * time) / n for n in range(1, 9)) * np.sin(20 * time) / 4
    for frames in hum.astype("f4").swapaxes(0, 1):
        inputs = {"input": frames, "sr": np.array(16000)}
        wanted, carried = theirs.run(None, inputs | {"state": carried})
        np.testing.assert_allclose(ours.run(inputs, state=state)["output"], wanted, atol=1e-4)


def test_a_state_is_copied_but_not_pickled_or_lent(detector):
    session = stepdown.Session(detector)
    state = session.state({"stateN": "state"})
    inputs = {"input": np.sin(np.arange(576.0) / 9)[None], "sr": 16000}
    first = session.run(inputs, state=state)["output"]
    twin = copy.deepcopy(state)
    assert (
        session.run(inputs, state=state)["output"]
        == session.run(inputs, state=twin)["output"]
        != first
    )
    state.rewind(0)
    assert session.run(inputs, state=state)["output"] == first

    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(state)
    with pytest.raises(TypeError, match=r"Session\.state"):
        session.run(inputs, state={})
    with pytest.raises(stepdown.Error, match="another session"):
        stepdown.Session(detector).run(inputs, state=state)
