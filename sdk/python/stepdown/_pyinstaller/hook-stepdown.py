"""Collects what Stepdown finds by its place, and so no analysis sees: the plugins and the worker.

Each keeps its place in the package. PyInstaller follows their links to oneDNN and the rest.
"""

import json
from pathlib import Path
from typing import Any

from PyInstaller.utils.hooks import get_hook_config

MANIFEST = ".plugin.json"


def plugins_in(folder: Path) -> dict[str, list[Path]]:
    """The files of each plugin. One that wasn't built has only a manifest, and some have none."""
    plugins = {
        library.stem.removeprefix("libstepdown_"): [library]
        for library in folder.glob("libstepdown_*.so")
    }
    for manifest in folder.glob(f"*{MANIFEST}"):
        library = folder / json.loads(manifest.read_text())["library"]
        files = [manifest, library] if library.exists() else [manifest]
        plugins[manifest.name.removesuffix(MANIFEST)] = files
    return plugins


def hook(hook_api: Any) -> None:
    package = Path(hook_api.__file__).parent
    plugins = plugins_in(package / "lib/stepdown")
    chosen = get_hook_config(hook_api, "stepdown", "plugins")
    if chosen is None:
        chosen = list(plugins)
    if not isinstance(chosen, list | tuple) or not set(chosen) <= set(plugins):
        raise ValueError(
            f"Stepdown's `plugins` in hooksconfig is {chosen!r}. "
            f"It must be a list of some of these: {', '.join(sorted(plugins))}."
        )

    documents = package / "share/doc/stepdown"
    binaries = [package / "lib/libstepdown.so.0", package / "bin/stepdown-worker"]
    datas = [documents / "LICENSE", documents / "NOTICE.md"]
    datas += [file for file in documents.glob("licences/**/*") if file.is_file()]
    for name in chosen:
        binaries += [file for file in plugins[name] if not file.name.endswith(MANIFEST)]
        datas += [file for file in plugins[name] if file.name.endswith(MANIFEST)]

    def in_place(files: list[Path]) -> list[tuple[str, str]]:
        return [(str(file), str(file.parent.relative_to(package.parent))) for file in files]

    hook_api.add_binaries(in_place(binaries))
    hook_api.add_datas(in_place(datas))
