"""`python -m stepdown.onnxruntime`: runs a Python app with Stepdown in ONNX Runtime's place."""

import builtins
import importlib.util
import os
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NoReturn

from stepdown.onnxruntime._install import SITE, install

USAGE = """\
usage: python -m stepdown.onnxruntime SCRIPT [ARGUMENT...]
       python -m stepdown.onnxruntime -m MODULE [ARGUMENT...]
       python -m stepdown.onnxruntime -c CODE [ARGUMENT...]

Runs the app as Python would. In it and in the Python processes that it starts,
`import onnxruntime` gives Stepdown."""


def fail(message: str) -> NoReturn:
    print(f"stepdown.onnxruntime: {message}", file=sys.stderr)
    sys.exit(2)


def replace_first_path(folder: str) -> None:
    """Python has put the current folder first, for us. The app gets what Python would give it."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def main_of(spec: ModuleSpec) -> tuple[ModuleType, CodeType]:
    code = spec.loader.get_code(spec.name) if hasattr(spec.loader, "get_code") else None  # type: ignore[union-attr]
    if code is None:
        fail(f"{spec.name} has no Python code to run.")
    main = importlib.util.module_from_spec(spec)
    main.__name__ = "__main__"
    return main, code


def load_module(name: str) -> tuple[ModuleType, CodeType]:
    install()  # Finding a module imports its package.
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None:
        fail(f"There is no module {name}.")
    if spec.submodule_search_locations is not None:
        return load_module(f"{name}.__main__")
    sys.argv[0] = spec.origin or name
    return main_of(spec)


def load_script(name: str) -> tuple[ModuleType, CodeType]:
    path = Path(name).absolute()
    if pkgutil.get_importer(str(path)) is not None:  # A folder or a zip file.
        replace_first_path(str(path))
        spec = PathFinder.find_spec("__main__", [str(path)])
        if spec is None:
            fail(f"'{name}' has no __main__.py.")
        return main_of(spec)
    try:
        source = path.read_bytes()
    except OSError as error:
        fail(f"'{name}' can't be opened: {error.strerror}.")
    if b"\0" in source:
        fail(f"'{name}' is no Python script. For a native program, see docs/onnxruntime-c.md.")
    replace_first_path(str(path.resolve().parent))
    main = ModuleType("__main__")
    main.__file__ = str(path)
    main.__loader__ = SourceFileLoader("__main__", str(path))
    return main, compile(source, path, "exec")


def load(arguments: list[str]) -> tuple[ModuleType, CodeType]:
    """The app's main module and its code. Sets `sys.argv` and `sys.path` for it."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE)
            sys.exit(0)
        case ["-m", name, *rest]:
            sys.argv[:] = ["-m", *rest]
            return load_module(name)
        case ["-c", source, *rest]:
            sys.argv[:] = ["-c", *rest]
            replace_first_path("")
            return ModuleType("__main__"), compile(source, "<string>", "exec")
        case [script, *_] if not script.startswith("-"):
            sys.argv[:] = arguments
            return load_script(script)
        case [flag, *_] if flag not in ("-m", "-c"):
            fail(f"Python's own flags, such as {flag}, go before `-m stepdown.onnxruntime`.")
        case _:
            fail(f"Name a script or a module.\n\n{USAGE}")


def launch() -> None:
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([SITE, inherited]) if inherited else SITE
    main, code = load(sys.argv[1:])
    install()
    # For good, unlike runpy: the app's threads and exit handlers may still pickle its functions.
    sys.modules["__main__"] = main
    vars(main)["__builtins__"] = builtins
    exec(code, vars(main))


if __name__ == "__main__":
    launch()
