"""Small copies of common architectures, for test_onnxruntime_tools.py.

ONNX Runtime's optimiser finds attention only as the libraries of its day spelt it, and published
models are of that day. So those that need it are written out here, in that manner.
"""

import math

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.t5.modeling_t5 import T5Attention

WIDTH, HEADS, WORDS = 32, 4, 50


class Cnn(nn.Module):
    """With a layer of each kind that the static quantiser has an op for."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.left = nn.Sequential(nn.Conv2d(8, 8, 1), nn.LeakyReLU(0.1))
        self.right = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.head = nn.Sequential(
            nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 16), nn.ReLU(), nn.Linear(16, 5)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, image, picks):
        x = self.stem(image)
        left, right = self.left(x), self.right(x)
        x = torch.cat([left + x, torch.where(picks, left, right)], 1)
        return self.head(x * self.gate(x)).softmax(-1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, 16, 2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(32, 6)

    def forward(self, input_ids):
        return self.head(self.lstm(self.words(input_ids))[0])


def split_heads(x):
    return x.view(*x.shape[:-1], HEADS, WIDTH // HEADS).permute(0, 2, 1, 3)


def merge_heads(x):
    x = x.permute(0, 2, 1, 3)
    return x.reshape(*x.shape[:-2], WIDTH)


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.segments = nn.Embedding(WORDS, WIDTH), nn.Embedding(2, WIDTH)
        self.positions = nn.Embedding(16, WIDTH)
        self.register_buffer("position_ids", torch.arange(16)[None])
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.words(input_ids) + self.segments(token_type_ids)
        x = self.norms[0](x + self.positions(self.position_ids[:, : input_ids.shape[1]]))
        hidden = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        q, k, v = (split_heads(layer(x)) for layer in (self.q, self.k, self.v))
        scores = q @ k.transpose(-1, -2) / math.sqrt(WIDTH // HEADS) + hidden
        x = self.norms[1](self.out(merge_heads(scores.softmax(-1) @ v)) + x)
        return self.norms[2](self.mlp(x) + x)


class T5Scores(nn.Module):
    """The weights of T5's attention, with its bias for relative positions."""

    def __init__(self, is_bidirectional):
        super().__init__()
        self.is_bidirectional = is_bidirectional
        self.words, self.buckets = nn.Embedding(WORDS, WIDTH), nn.Embedding(32, HEADS)

    def forward(self, input_ids, attention_mask):
        tokens = input_ids.shape[1]
        places = torch.arange(tokens)
        offsets = places[None, :] - places[:, None]
        buckets = T5Attention._relative_position_bucket(offsets, self.is_bidirectional)
        bias = self.buckets(buckets).permute(2, 0, 1).unsqueeze(0)[:, :, -tokens:]
        bias = bias + (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        x = split_heads(self.words(input_ids))
        return (x @ x.transpose(-1, -2) / WIDTH + bias).softmax(-1)


class UNetAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, context):
        batch, depth = x.shape[0], WIDTH // HEADS
        q, k, v = (
            each.reshape(batch, -1, HEADS, depth).transpose(1, 2).reshape(batch * HEADS, -1, depth)
            for each in (self.q(x), self.k(context), self.v(context))
        )
        y = (q @ k.transpose(1, 2) * depth**-0.5).softmax(-1) @ v
        y = y.reshape(batch, HEADS, -1, depth).transpose(1, 2)
        return self.out(y.reshape(batch, -1, WIDTH))


class UNet(nn.Module):
    """A residual block and a transformer block of Stable Diffusion's."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, WIDTH, 3, padding=1)
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(3))
        self.group_norms = nn.ModuleList(nn.GroupNorm(8, WIDTH) for _ in range(3))
        self.time = nn.Linear(WIDTH, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.to_self, self.to_text = UNetAttention(), UNetAttention()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, image, time, text):
        x = self.first(image)
        y = self.convs[0](functional.silu(self.group_norms[0](x)))
        y = y + self.time(time)[:, :, None, None]
        x = x + self.convs[1](functional.silu(self.group_norms[1](y)))
        x = self.convs[2](self.group_norms[2](x))
        x = x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, WIDTH)
        normed = self.norms[0](x)
        x = self.to_self(normed, normed) + x
        x = self.to_text(self.norms[1](x), text) + x
        values, gates = self.up(self.norms[2](x)).chunk(2, dim=-1)
        return self.down(values * functional.gelu(gates)) + x


class FirstOutput(nn.Module):
    """One of Hugging Face's models, with its inputs by position."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def inputs_of(name, batch, tokens):
    torch.manual_seed(batch)
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[-1, -2:] = 0
    image = torch.randn(batch, 3, 16, 16)
    made = {
        "input_ids": torch.randint(3, WORDS, (batch, tokens)),
        "decoder_input_ids": torch.randint(3, WORDS, (batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": torch.randint(2, (batch, tokens)),
        "image": image,
        "pixel_values": image,
        "picks": torch.rand(batch, 8, 8, 8) > 0.5,
        "time": torch.randn(batch, WIDTH),
        "text": torch.randn(batch, tokens, WIDTH),
    }
    return {key: made[key] for key in NETWORKS[name][1]}


TEXT = ["input_ids", "attention_mask"]
TRANSLATION = [*TEXT, "decoder_input_ids"]
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS}
ENCODER = {**SIZES, "intermediate_size": 64, "initializer_range": 0.2}
BART = {"decoder_layers": 1, "decoder_attention_heads": HEADS, "init_std": 0.2}
BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, **SIZES}


def hugging_face(kind, names, **sizes):
    def make():
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=WORDS, use_cache=False, bos_token_id=1, eos_token_id=2, **sizes
        )
        model = transformers.AutoModel.from_config(config, attn_implementation="eager")
        return FirstOutput(model, names)

    return make, names


# How to make each, and the names of its inputs.
NETWORKS = {
    "cnn": (Cnn, ["image", "picks"]),
    "lstm": (Tagger, ["input_ids"]),
    "bert": (Bert, [*TEXT, "token_type_ids"]),
    "unet": (UNet, ["image", "time", "text"]),
    "t5 encoder bias": (lambda: T5Scores(is_bidirectional=True), TEXT),
    "t5 decoder bias": (lambda: T5Scores(is_bidirectional=False), TEXT),
    "gpt2": hugging_face("gpt2", TEXT, **SIZES, initializer_range=0.2),
    "vit": hugging_face("vit", ["pixel_values"], **ENCODER, image_size=16, patch_size=4),
    "clip": hugging_face("clip_text_model", TEXT, **ENCODER),
    "bart": hugging_face("bart", TRANSLATION, **BART),
    "t5": hugging_face(
        "t5", TRANSLATION, d_model=WIDTH, d_kv=8, d_ff=64, num_layers=1, num_heads=HEADS
    ),
}


def export(name, path, opset):
    make, names = NETWORKS[name]
    torch.manual_seed(0)
    network = make().eval()
    with torch.no_grad():  # Otherwise norms and biases do nothing, and the exporter merges them.
        for vector in (each for each in network.parameters() if each.ndim == 1):
            vector += 0.1 * torch.randn_like(vector)
    example = inputs_of(name, 2, 7)
    free = {
        key: {0: "batch", 1: "tokens"} if each.shape[1] == 7 else {0: "batch"}
        for key, each in example.items()
    }
    torch.onnx.export(
        network,
        tuple(example.values()),
        path,
        input_names=names,
        dynamic_axes=free,
        opset_version=opset,
        dynamo=False,
    )
