"""usage: pytorch_times.py small|full BATCH...

Times PyTorch's twins of the kit's models, from host memory to host memory. Each time is the better
of two layouts, with cuDNN's own search for engines and a CUDA graph.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from peer import import_or_skip, note, torch_device

torch = import_or_skip("torch")

MODELS = ("LeNet", "ResNet50", "MobileNetV2", "MiniLM", "ViT", "YOLO")
PRECISIONS = ("float32", "tf32", "float16")
MODELS_IN_BFLOAT16 = ("ResNet50", "MiniLM")
Run = Callable[[], object]


def median_milliseconds(run: Run) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.25:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def as_graph(forward: Callable[[Any], Any], given: Any) -> Run:
    """A graph reads and writes fixed tensors, and is captured after a warm-up on a side stream."""
    fixed_input = given.cuda()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            forward(fixed_input)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fixed_output = forward(fixed_input)

    def replay() -> object:
        fixed_input.copy_(given)
        graph.replay()
        return fixed_output.cpu()

    return replay


def time_in_layout(network: Any, given: Any, layout: Any, device: str) -> float:
    network = network.to(memory_format=layout)

    def forward(x: Any) -> Any:
        return network(x.contiguous(memory_format=layout))

    if device == "cuda":
        try:
            return median_milliseconds(as_graph(forward, given))
        except RuntimeError as error:
            note(f"PyTorch was timed without a graph at least once: {str(error).splitlines()[0]}")
    return median_milliseconds(lambda: forward(given.to(device)).cpu())


def best_time(original: Any, given: Any, precision: str, device: str) -> float:
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    network = copy.deepcopy(original).to(device, dtype)
    layouts = [torch.contiguous_format]
    if given.is_floating_point():
        given = given.to(dtype)
        layouts.append(torch.channels_last)
    return min(time_in_layout(network, given, layout, device) for layout in layouts)


def time_generation(small: bool, device: str) -> None:
    if not hasattr(torch.nn, "RMSNorm"):
        note("PyTorch's language model needs version 2.4, and was not timed.")
        return
    from smollm import NextToken

    try:
        token = torch.zeros(1, dtype=torch.int64)
        milliseconds = best_time(NextToken(small).eval(), token, "float16", device)
    except RuntimeError as error:
        note(f"PyTorch failed on SmolLM2: {str(error).splitlines()[0]}")
        return
    print(f"[ TOKEN ] SmolLM2 float16 1 PyTorch {milliseconds}", flush=True)


def main(size: str, *batches: str) -> None:
    from networks import example_input, network_named
    from yolo import Yolo

    device = torch_device()
    note(f"PyTorch is version {torch.__version__}, on {device}.")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    note("PyTorch's YOLO stops before non-maximum suppression, which its graphs can't hold.")
    small = size == "small"
    for name in MODELS:
        network = (Yolo(small) if name == "YOLO" else network_named(name)).eval()
        for precision in (*PRECISIONS, "bfloat16") if name in MODELS_IN_BFLOAT16 else PRECISIONS:
            for batch in batches:
                given = example_input(name, int(batch), small)
                try:
                    milliseconds = best_time(network, given, precision, device)
                except RuntimeError as error:
                    note(f"PyTorch failed on {name} in {precision}: {str(error).splitlines()[0]}")
                    continue
                print(f"[ TIME ] {name} {precision} {batch} PyTorch {milliseconds}", flush=True)
    time_generation(small, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
