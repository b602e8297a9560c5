"""The networks that exports.py turns into files."""

import os
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional

from exports import Recipe

BATCH = {0: "batch"}
SEQUENCES = {0: "batch", 1: "tokens"}


def untrained(network: nn.Module, path: Path, why: str, *example: Any) -> Any:
    """Random weights take the same time. A file beside the model says that it has them."""
    path.with_suffix(".untrained").write_text(why)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    if example:
        network(*example)  # Gives the batch norms their statistics.
    return network


def classifier(name: str, path: Path) -> Recipe:
    try:
        network = timm.create_model(name, pretrained=True)
    except OSError as error:
        network = untrained(timm.create_model(name), path, str(error), torch.randn(4, 3, 224, 224))
    return network, {"input": torch.zeros(2, 3, 224, 224)}, {"input": BATCH}


class UNet(nn.Module):
    """Its deeper two stages go up by transposed convolutions, and the last one bilinearly."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layer = torchvision.ops.Conv2dNormActivation
            return nn.Sequential(layer(inputs, outputs), layer(outputs, outputs))

        self.down = nn.ModuleList(map(block, (3, 32, 64, 128), (32, 64, 128, 256)))
        self.rise = nn.ModuleList(nn.ConvTranspose2d(2 * each, each, 2, 2) for each in (128, 64))
        self.rise.append(nn.Upsample(scale_factor=2, mode="bilinear"))
        self.up = nn.ModuleList(map(block, (256, 128, 96), (128, 64, 32)))
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for rise, block in zip(self.rise, self.up, strict=True):
            x = block(torch.cat([skips.pop(), rise(x)], 1))
        return self.head(x)


def unet(path: Path) -> Recipe:
    example = torch.randn(2, 3, 64, 96)
    network = untrained(UNet(), path, "It is made here.", example)
    return network, {"input": example}, {"input": BATCH | {2: "height", 3: "width"}}


def detector(path: Path) -> Recipe:
    """Torchvision's SSDlite for 20 classes, with its thresholds and its non-maximum suppression."""
    network = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        num_classes=21, weights_backbone=None, score_thresh=0.3, detections_per_img=50
    )
    for layer in network.head.classification_head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.05)  # So that a few hundred boxes stand out.
    boxes = [{"boxes": torch.tensor([[0.0, 0, 9, 9]]), "labels": torch.tensor([1])}] * 8
    untrained(network, path, "Its weights are not on the hub.", torch.randn(8, 3, 320, 320), boxes)
    return network, {"input": torch.randn(1, 3, 320, 320)}, {}


def faster_rcnn(path: Path) -> Recipe:
    """Torchvision's, on MobileNetV3, with 1,000 proposals, and without resizing the picture."""
    network = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_fpn(
        num_classes=21, weights_backbone=None, min_size=480, max_size=640
    )
    # So that a few hundred boxes stand out.
    nn.init.normal_(network.roi_heads.box_predictor.cls_score.weight, std=0.1)
    boxes = [{"boxes": torch.tensor([[0.0, 0, 90, 90]]), "labels": torch.tensor([1])}] * 2
    untrained(network, path, "Its weights are not on the hub.", torch.rand(2, 3, 480, 640), boxes)
    return network, {"input": torch.rand(1, 3, 480, 640)}, {}


def yolo(path: Path) -> Recipe:
    """Set up as Ultralytics' own exporter does it."""
    with tempfile.TemporaryDirectory() as settings:
        os.environ.update(YOLO_OFFLINE="1", YOLO_CONFIG_DIR=settings, YOLO_VERBOSE="0")
        from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolo11n.yaml", verbose=False)
    untrained(network, path, "Its weights are not on the hub.", torch.randn(2, 3, 320, 320))
    network.eval().fuse(verbose=False)
    for layer in network.modules():
        if hasattr(layer, "forward_split"):
            layer.forward = layer.forward_split
    head = network.model[-1]
    head.export = True
    head.format = "onnx"
    example = torch.zeros(1, 3, 640, 640)
    network(example)  # Makes the anchors.
    return network, {"input": example}, {}


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(30000, 128)
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 17)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.lstm(self.embed(tokens))[0])


def lstm(path: Path) -> Recipe:
    example = {"input_ids": torch.ones(1, 9, dtype=torch.int64)}
    return untrained(Tagger(), path, "It is made here."), example, {"input_ids": SEQUENCES}


class Calling(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network


class Picking(Calling):
    """For a network whose result is a record."""

    def __init__(self, network: nn.Module, *fields: str) -> None:
        super().__init__(network)
        self.fields = fields

    def forward(self, x: Tensor) -> Any:
        result = self.network(x)
        return tuple(result[field] for field in self.fields)


def deeplab(path: Path) -> Recipe:
    network = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    untrained(network, path, "Its weights are not on the hub.", torch.randn(4, 3, 256, 256))
    return Picking(network, "out"), {"input": torch.zeros(1, 3, 512, 512)}, {}


def segformer(path: Path) -> Recipe:
    network = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(num_labels=150)
    )
    untrained(network, path, "Its weights are not on the hub.", torch.randn(2, 3, 128, 128))
    return Picking(network, "logits"), {"input": torch.zeros(1, 3, 512, 512)}, {}


def detr(_path: Path) -> Recipe:
    network = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    example = {"input": torch.zeros(1, 3, 480, 640)}
    return Picking(network, "logits", "pred_boxes"), example, {"input": {}}


def dinov2(_path: Path) -> Recipe:
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    example = {"input": torch.zeros(1, 3, 224, 224)}
    return Picking(network, "last_hidden_state"), example, {"input": {}}


def wav2vec2(_path: Path) -> Recipe:
    network = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    axes = {"input": BATCH | {1: "samples"}}
    return Picking(network, "logits"), {"input": torch.zeros(2, 8000)}, axes


def sentiment(_path: Path) -> Recipe:
    class Classifier(Calling):
        def forward(self, tokens: Tensor, mask: Tensor) -> Any:
            return self.network(tokens, mask).logits

    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", attn_implementation="eager"
    )
    example = {
        name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")
    }
    return Classifier(network), example, dict.fromkeys(example, SEQUENCES)


def distilbert(_path: Path) -> Recipe:
    class Encoder(Calling):
        def forward(self, tokens: Tensor, mask: Tensor) -> Any:
            return self.network(tokens, mask).last_hidden_state

    network = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    example = {
        name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")
    }
    return Encoder(network), example, dict.fromkeys(example, SEQUENCES)


def distilgpt2(_path: Path) -> Recipe:
    class Step(Calling):
        def forward(self, tokens: Tensor, *past: Tensor) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(6):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.network(tokens, past_key_values=cache, logits_to_keep=1).logits
            return logits, *(part for each in cache.layers for part in (each.keys, each.values))

    network = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager"
    )
    past = {f"past{i}": torch.zeros(1, 12, 5, 64) for i in range(12)}
    example = {"input_ids": torch.ones(1, 3, dtype=torch.int64)} | past
    return (
        Step(network),
        example,
        {"input_ids": {1: "tokens"}} | {name: {2: "past"} for name in past},
    )


def whisper(_path: Path) -> Recipe:
    class Transcriber(Calling):
        def forward(self, sound: Tensor, tokens: Tensor) -> Any:
            return self.network(sound, decoder_input_ids=tokens, use_cache=False).logits

    network = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    example = {"input": torch.zeros(1, 80, 3000), "input_ids": torch.ones(1, 4, dtype=torch.int64)}
    return Transcriber(network), example, {"input": {}, "input_ids": {1: "tokens"}}


def smollm2(_path: Path) -> Recipe:
    """One step of generation, with the inputs that Hugging Face's own exports have."""
    layers = 30

    class Step(Calling):
        def forward(self, tokens: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.network(tokens, mask, positions, past_key_values=cache).logits
            return logits, *(part for each in cache.layers for part in (each.keys, each.values))

    network = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", attn_implementation="eager", dtype=torch.float32
    )
    past = {f"past{i}": torch.zeros(1, 3, 5, 64) for i in range(2 * layers)}
    example = {
        "input_ids": torch.ones(1, 3, dtype=torch.int64),
        "attention_mask": torch.ones(1, 8, dtype=torch.int64),
        "position_ids": torch.arange(5, 8)[None],
    }
    axes = {"input_ids": SEQUENCES, "attention_mask": BATCH | {1: "all"}, "position_ids": SEQUENCES}
    return Step(network), example | past, axes | {name: BATCH | {2: "past"} for name in past}


def whisper_decoder(_path: Path) -> Recipe:
    """One step, given the keys and values of the earlier tokens, and then those of the sound."""
    layers = 4

    class Step(Calling):
        def forward(self, tokens: Tensor, *past: Tensor) -> Any:
            said, heard = transformers.DynamicCache(), transformers.DynamicCache()
            for layer in range(layers):
                said.update(past[2 * layer], past[2 * layer + 1], layer)
                heard.update(past[2 * (layers + layer)], past[2 * (layers + layer) + 1], layer)
            hidden = self.network.model.decoder(
                tokens,
                encoder_hidden_states=torch.zeros(1, 1, 384),  # The cache stands for it.
                past_key_values=transformers.EncoderDecoderCache(said, heard),
            ).last_hidden_state
            logits = self.network.proj_out(hidden)
            return logits, *(part for each in said.layers for part in (each.keys, each.values))

    network = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )
    past = {f"past{i}": torch.zeros(1, 6, 5, 64) for i in range(2 * layers)}
    sound = {f"sound{i}": torch.zeros(1, 6, 1500, 64) for i in range(2 * layers)}
    example = {"input_ids": torch.ones(1, 3, dtype=torch.int64)} | past | sound
    axes = {"input_ids": {1: "tokens"}} | {name: {2: "past"} for name in past}
    return Step(network), example, axes | {name: {2: "frames"} for name in sound}
