"""Checks that each file includes only what its folder may. docs/architecture.md has the rules."""

import re
import sys
from pathlib import Path, PurePosixPath

# From the bottom up.
CORE = [
    "os",
    "base",
    "graph",
    "reference",
    "onnx",
    "options",
    "plugin",
    "self_test",
    "probe",
    "isolation",
    "chain",
    "plan",
    "session",
    "train",
    "api",
]
CUDA = ["kernels", "discovery", "runtime", "compiler"]
CPU = ["system", "kernels", "threads", "compiler", "lowering"]
VULKAN = ["shaders", "discovery", "runtime", "compiler"]
STEPDOWN_COMMAND = ["formats", "plugin_check", "commands"]
PLUGIN_LAYERS = {"cpu": CPU, "cuda": CUDA, "vulkan": VULKAN}
BUILT_ON = {
    "simd": ["cpu"],
    "onednn": ["cpu"],
    "cuda": ["gpu"],
    "cublas": ["cuda", "gpu"],
    "cudnn": ["cuda", "gpu"],
    "vulkan": ["gpu"],
}
# The code of `simd`, which must run where no vendor's library does, and what all GPUs share.
WITHOUT_VENDORS = ("plugins/cpu/", "plugins/simd/", "plugins/gpu/")

SYSTEM = re.compile(
    r"sys/|boost/dll|common/windows/|(unistd|dlfcn|fcntl|sched|spawn|poll|link|pthread|windows)\.h"
)
VENDOR = re.compile(r"oneapi/|dnnl|omp\.h|cuda|cublas|cudnn|nvml|vulkan")


def own_folders(file: PurePosixPath) -> list[str]:
    """The project's folders that the file may include from."""
    top, folder = file.parts[:2]
    if top == "core":
        return [f"core/{layer}/" for layer in CORE[: CORE.index(folder) + 1]]
    if top == "plugins":
        shared = [f"plugins/{each}/" for each in BUILT_ON.get(folder, [])]
        layers = PLUGIN_LAYERS.get(folder, [])
        if file.parts[2] not in layers:
            return [f"plugins/{folder}/", *shared]
        lower = layers[: layers.index(file.parts[2]) + 1]
        return [*(f"plugins/{folder}/{layer}/" for layer in lower), *shared]
    if top == "tools" and folder == "stepdown" and file.name != "main.cpp":
        layers = STEPDOWN_COMMAND[: STEPDOWN_COMMAND.index(file.parts[2]) + 1]
        return [*(f"tools/stepdown/{layer}/" for layer in layers), "tools/common/", "core/"]
    if top == "tools":
        internal = ["core/"] if folder in ("stepdown", "worker") else []
        return [f"tools/{folder}/", "tools/common/", *internal]
    if top == "sdk" and folder in ("onnxruntime", "python"):
        return [f"sdk/{folder}/"]
    if top == "sdk" and folder == "template":  # It is copied out, so it names its files bare.
        return [each.name for each in Path(file.parent).glob("*.hpp")]
    return [""] if top == "tests" else []


def problem(file: PurePosixPath, header: str, quoted: bool) -> str | None:
    portable = not re.search(r"/(linux|windows)[/_]", str(file))
    if file.parts[0] not in ("tests", "sdk") and portable and SYSTEM.match(header):
        return "is the operating system's, and this file isn't named for one"
    if quoted or header.split("/")[0] in ("common", "core", "plugins", "tools", "tests"):
        common = () if file.parts[0] == "sdk" else ("common/",)
        allowed = header.startswith((*common, *own_folders(file))) and ".." not in header
        return None if allowed else "is in a folder that this one may not use"
    if file.parts[:2] == ("sdk", "include") and not re.fullmatch(
        r"stepdown/.*|\w+|std\w+\.h", header
    ):
        return "is not a standard header, and the SDK depends on nothing else"
    if file.parts[0] == "core" and VENDOR.match(header):
        return "is a vendor's, and the core names no vendor"
    if str(file).startswith(WITHOUT_VENDORS) and VENDOR.match(header):
        return "is a vendor's, and this folder needs no vendor's library"
    if file.parts[0] == "core" and file.parts[1] != "os" and SYSTEM.match(header):
        return "is the operating system's, which only core/os calls"
    return None


def main(files: list[str]) -> int:
    failed = False
    for file in files:
        for number, line in enumerate(Path(file).read_text().splitlines(), 1):
            found = re.match(r'\s*#\s*include\s*([<"])(.+?)[>"]', line)
            if found and (why := problem(PurePosixPath(file), found[2], found[1] == '"')):
                print(f"{file}:{number}: {found[2]} {why}")
                failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
