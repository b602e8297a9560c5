"""`install()` imports modules by name, and serves ONNX Runtime's metadata from a file."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

hiddenimports = collect_submodules("stepdown.onnxruntime", lambda name: "__main__" not in name)
datas = collect_data_files("stepdown.onnxruntime", includes=["_site/*.egg-info"])
