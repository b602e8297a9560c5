"""A language model's files for each engine, and a conversation on each."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from engines import load
from exports import staged

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 1152

Logits = NDArray[np.float32]


def stem_of(repository: str) -> str:
    return repository.split("/")[-1].lower()


def built(repository: str, precision: str) -> Path:
    """By ONNX Runtime GenAI's builder, in `int4` or `fp32`."""

    def write(path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
            how = ["-m", repository, "-p", precision, "-e", "cpu", "-o", folder]
            options = ["--extra_options", "hf_token=false", f"filename={path.name}"]
            subprocess.run([*builder, *how, *options], check=True, cwd=folder, capture_output=True)
            for part in Path(folder).glob(path.name + "*"):
                (path.parent / part.name).write_bytes(part.read_bytes())

    return staged(f"{stem_of(repository)}-{precision}.onnx", write)()


def unrounded(source: Path) -> Path:
    """The same weights, in products that don't round their inputs to 8 bits."""

    def write(path: Path) -> None:
        import onnx

        model = onnx.load(source)
        for node in model.graph.node:
            for attribute in node.attribute:
                if attribute.name == "accuracy_level":
                    attribute.i = 0
        onnx.save(model, path)

    return staged(f"{source.stem}-unrounded.onnx", write)()


def config_of(repository: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    return dict(json.loads(Path(hf_hub_download(repository, "config.json")).read_text()))


def gguf_file(repository: str) -> Path:
    """Of a Llama. Every matrix is in Q4_0, the embedding too, as in the ONNX file."""

    def write(path: Path) -> None:
        import gguf
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        config = config_of(repository)
        heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads["q_proj"])
        writer.add_head_count_kv(heads["k_proj"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])

        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        q4 = gguf.GGMLQuantizationType.Q4_0
        for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
            weights = tensor.float().numpy()
            if count := heads.get(name.split(".")[-2]):  # It rotates neighbours, not halves.
                halves = weights.reshape(count, 2, -1, weights.shape[1])
                weights = halves.swapaxes(1, 2).reshape(weights.shape)
            its_name = names.get_name(name, try_suffixes=[".weight"])
            if weights.ndim == 1:
                writer.add_tensor(its_name, weights)
            else:
                writer.add_tensor(its_name, gguf.quants.quantize(weights, q4), raw_dtype=q4)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return staged(f"{stem_of(repository)}-q4_0.gguf", write)()


class Conversation(Protocol):
    def read(self, tokens: list[int]) -> Logits:
        """Adds the tokens. Gives a row of logits for each, or only for the last."""

    def rewind(self, length: int) -> None: ...


def feed_for(tokens: list[int], past: int) -> dict[str, NDArray[np.int64]]:
    mask = np.ones((1, past + len(tokens)), np.int64)
    return {"input_ids": np.array([tokens], np.int64), "attention_mask": mask}


class OnStepdown:
    def __init__(self, path: Path, threads: int, _config: dict[str, Any]) -> None:
        self.session = load("Stepdown").Session(path, threads=threads, backends="onednn")
        self.state = self.session.state()

    def read(self, tokens: list[int]) -> Logits:
        outputs = self.session.run(feed_for(tokens, self.state.length), state=self.state)
        return np.asarray(outputs["logits"][0])

    def rewind(self, length: int) -> None:
        self.state.rewind(length)


class OnOnnxRuntime:
    """Each past and its present are bound to one buffer, so the cache stays in place."""

    def __init__(self, path: Path, threads: int, config: dict[str, Any]) -> None:
        runtime = load("ONNX Runtime")
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = threads
        self.session = runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.vocabulary = config["vocab_size"]
        self.length = 0
        depth = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        shape = (1, config["num_key_value_heads"], MAX_TOKENS, depth)
        self.caches = []
        for port in self.session.get_outputs()[1:]:
            cache = runtime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
            self.binding.bind_ortvalue_input(port.name.replace("present", "past_key_values"), cache)
            self.binding.bind_ortvalue_output(port.name, cache)
            self.caches.append(cache)

    def read(self, tokens: list[int]) -> Logits:
        feed = feed_for(tokens, self.length)
        for name, array in feed.items():
            self.binding.bind_cpu_input(name, array)
        logits = np.empty((1, len(tokens), self.vocabulary), np.float32)
        self.binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        self.length += len(tokens)
        return logits[0]  # type: ignore[no-any-return]

    def rewind(self, length: int) -> None:
        self.length = length


class OnLlamaCpp:
    """With its defaults otherwise: a cache in float16, and the last token's logits only."""

    def __init__(self, path: Path, threads: int, config: dict[str, Any]) -> None:
        self.library = llama = load("llama.cpp")
        self.silence = llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self.silence, None)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx = MAX_TOKENS
        settings.n_threads = settings.n_threads_batch = threads
        self.context = llama.llama_init_from_model(model, settings)
        self.vocabulary = config["vocab_size"]

    def read(self, tokens: list[int]) -> Logits:
        llama = self.library
        numbers = (llama.llama_token * len(tokens))(*tokens)
        if llama.llama_decode(self.context, llama.llama_batch_get_one(numbers, len(tokens))) != 0:
            raise RuntimeError("llama.cpp failed to decode.")
        last = llama.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(last, (1, self.vocabulary))

    def rewind(self, length: int) -> None:
        memory = self.library.llama_get_memory(self.context)
        self.library.llama_memory_seq_rm(memory, 0, length, -1)


CONVERSATIONS: dict[str, type[OnStepdown | OnOnnxRuntime | OnLlamaCpp]] = {
    "Stepdown": OnStepdown,
    "ONNX Runtime": OnOnnxRuntime,
    "llama.cpp": OnLlamaCpp,
}
