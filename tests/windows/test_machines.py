"""Simulated drivers and libraries, where Windows's installers put the real ones."""

import json
import shutil
import struct

import pytest
from conftest import BUILD, assert_reason, windows_path

PCI = r"HKEY_LOCAL_MACHINE\System\CurrentControlSet\Enum\PCI"
TOOLKITS = "Program Files/NVIDIA GPU Computing Toolkit/CUDA"
PARTS = ("graph", "heuristic", "engines_precompiled", "engines_runtime_compiled")
GEFORCE_940M = {"name": "GeForce 940M", "capability": 50, "memory": 1024}
RTX_3060 = {"name": "NVIDIA GeForce RTX 3060", "capability": 86, "memory": 12288}


class Machine:
    def __init__(self, wine):
        self.wine = wine
        self.files = []

    def put(self, simulator, file, **description):
        file = self.wine.drive / file
        file.parent.mkdir(parents=True, exist_ok=True)
        self.files += [file, file.with_suffix(".dll.json")]
        shutil.copy(BUILD / f"tests/gpusim/libgpusim_{simulator}.dll", file)
        self.files[-1].write_text(json.dumps(description))
        return file

    def card(self, number, service="nvlddmkm"):
        key = rf"{PCI}\VEN_10DE&DEV_{number}\1"
        ids = rf"PCI\VEN_10DE&DEV_{number}\0PCI\VEN_10DE&DEV_{number}&CC_0302"
        for name, kind, value in (
            ("ClassGUID", "REG_SZ", "{4d36e968-e325-11ce-bfc1-08002be10318}"),
            ("HardwareID", "REG_MULTI_SZ", ids),
            ("Service", "REG_SZ", service),
        ):
            self.wine.call("wine", "reg", "add", key, "/v", name, "/t", kind, "/d", value, "/f")

    def driver(self, card, cuda=13000, resource=(15, 8088), **more):
        """A file version that ends in 15.8088 is release 580.88."""
        cards = {"0": card | {"bus": "0000:01:00.0"}} if card else {}
        facts = {"version": "1.0", "module": "1.0", "cuda": cuda, "cards": cards}
        file = self.put("driver", "windows/system32/nvcuda.dll", **facts, **more)
        image = bytearray(file.read_bytes())
        at = image.index(struct.pack("<I", 0xFEEF04BD)) + 12
        struct.pack_into("<HH", image, at, *reversed(resource))
        file.write_bytes(image)

    def cublas(self, folder, version, cuda, number=None):
        number = number or version.split(".")[0]
        self.put("cublas_lt", f"{folder}/cublasLt64_{number}.dll", version=version)
        return self.put("cublas", f"{folder}/cublas64_{number}.dll", version=version, cuda=cuda)

    def cudnn(self, folder, version, cuda, parts=PARTS):
        for part in parts:
            self.put("companion", f"{folder}/cudnn_{part}64_9.dll", version=version)
        self.put("cudnn", f"{folder}/cudnn64_{version[0]}.dll", version=version, cuda=cuda)


@pytest.fixture
def machine(wine, tmp_path):
    made = Machine(wine)
    wine.variables["STEPDOWN_CACHE_DIR"] = windows_path(tmp_path)
    wine.call("wine", "reg", "add", PCI, "/f")
    yield made
    del wine.variables["STEPDOWN_CACHE_DIR"]
    wine.call("wine", "reg", "delete", PCI, "/f")
    for file in made.files:
        file.unlink(missing_ok=True)


def test_the_940m_with_cudnn_in_another_toolkits_folder(wine, machine):
    machine.card("1347")
    machine.driver(GEFORCE_940M)
    machine.cublas(f"{TOOLKITS}/v12.9/bin", "12.9.1", 12090)
    machine.cublas(f"{TOOLKITS}/v11.8/bin", "11.11.3", 11080)
    machine.cudnn(f"{TOOLKITS}/v11.8/bin", "9.10.2", 12090)
    cudnn, cublas, driver = wine.backends()["cudnn"]["devices"][0]["libraries"]
    assert cudnn["path"].endswith(r"v11.8\bin\cudnn64_9.dll")
    assert cublas["path"].endswith(r"v12.9\bin\cublas64_12.dll")
    assert driver["version"] == "580.88"
    assert wine.classify() == {"cudnn:0"}
    assert wine.errors == ""
    assert wine.classify("--backends", "cublas", "--isolate") == {"cublas:0"}


def test_the_940m_with_no_set_that_fits(wine, machine):
    machine.card("1347")
    machine.driver(GEFORCE_940M)
    machine.cublas(f"{TOOLKITS}/v11.8/bin", "11.11.3", 11080)
    machine.cublas(f"{TOOLKITS}/v10.2/bin", "10.2.2", 10020)
    machine.cudnn(f"{TOOLKITS}/v10.2/bin", "8.9.7", 11080, parts=())
    toolkits = "C:\\" + TOOLKITS.replace("/", "\\")
    copies = (rf"cuBLAS 11 in {toolkits}\v11.8\bin", rf"cuBLAS 10 in {toolkits}\v10.2\bin")
    backends = wine.backends()
    assert_reason(backends["cublas"], "library.wrong_version", *copies, "searched")
    assert_reason(backends["cudnn"], "library.wrong_version", *copies, "cuDNN 8 in", "cuDNN 9.10")
    assert wine.classify() == {"onednn:0"}
    machine.cublas(f"{TOOLKITS}/v12.4/bin", "12.4.5", 12040)  # As the remedy says.
    assert wine.classify() == {"cublas:0"}


def test_the_940m_as_bought(wine, machine):
    machine.card("1347")
    machine.driver(GEFORCE_940M, cuda=9010, resource=(13, 8819))
    machine.cublas(f"{TOOLKITS}/v9.1/bin", "9.1.85", 9010, number=91)
    machine.cudnn(f"{TOOLKITS}/v9.1/bin", "7.1.4", 9010, parts=())
    says = (
        "driver 388.19 for CUDA 9.1",
        "driver 527",
        "cuBLAS 9 in",
        "cuDNN 7 in",
        "install cuBLAS 12",
    )
    assert_reason(wine.backends()["cudnn"], "driver.too_old", *says)
    assert wine.classify() == {"onednn:0"}


@pytest.mark.parametrize(
    ("fault", "code"), [("crash", "probe.crashed"), ("hang", "probe.timed_out")]
)
def test_a_bad_driver_is_survived(wine, machine, fault, code):
    machine.driver(RTX_3060, faults={"cuInit": fault})
    # A new file in System32 outdates every verdict. Only the driver should meet a short deadline.
    assert wine.classify("--backends", "onednn") == {"onednn:0"}
    deadline = {"STEPDOWN_PROBE_TIMEOUT": "3"} if fault == "hang" else {}
    backends = wine.backends(**deadline)
    assert backends["onednn"]["probe"]["cached"]
    for name in ("cudnn", "cublas"):
        assert_reason(backends[name], code, "initialising NVIDIA's driver")
    assert wine.classify(**deadline) == {"onednn:0"}
    assert wine.workers_left() == 0


@pytest.mark.parametrize(
    ("cublas", "cudnn", "variables"),
    [
        (f"{TOOLKITS}/v13.0/bin/x64", "Program Files/NVIDIA/CUDNN/v9.19/bin/13.0", {}),
        (
            "é/Lib/site-packages/nvidia/cu13/bin/x86_64",
            "é/Lib/site-packages/nvidia/cudnn/bin",
            {"VIRTUAL_ENV": "C:\\é"},
        ),
        ("日本/torch/lib", "日本/torch/lib", {"PYTHONPATH": "C:\\日本"}),
        ("conda/Library/bin", "conda/Library/bin", {"CONDA_PREFIX": "C:\\conda"}),
        ("a/bin", "b", {"CUDA_PATH": "C:\\a", "WINEPATH": "C:\\b"}),
    ],
)
def test_libraries_are_found_where_people_install_them(wine, machine, cublas, cudnn, variables):
    machine.driver(RTX_3060)
    machine.cublas(cublas, "13.0.2", 13000)
    machine.cudnn(cudnn, "9.19.0", 13000)
    assert wine.classify(**variables) == {"cudnn:0"}


def test_the_current_folder_is_not_searched(wine, machine):
    machine.driver(RTX_3060)
    folder = machine.cublas("downloads", "13.0.2", 13000).parent
    assert_reason(wine.backends(cwd=folder, WINEPATH=".")["cublas"], "library.missing")


def test_a_damaged_copy_is_passed_over_and_a_missing_part_is_named(wine, machine):
    machine.driver(RTX_3060)
    newest = machine.cublas(f"{TOOLKITS}/v12.10/bin", "12.10.0", 12100)
    machine.cublas(f"{TOOLKITS}/v12.9/bin", "12.9.1", 12090)
    assert wine.backends()["cublas"]["devices"][0]["libraries"][0]["version"] == "12.10.0"
    newest.write_bytes(newest.read_bytes()[:5000])
    machine.cudnn(f"{TOOLKITS}/v12.9/bin", "9.19.0", 12090, parts=PARTS[:3])
    backends = wine.backends()
    assert backends["cublas"]["devices"][0]["libraries"][0]["version"] == "12.9.1"
    assert_reason(backends["cudnn"], "library.incomplete", "cudnn_engines_runtime_compiled64_9.dll")


def test_a_card_without_its_driver(wine, machine):
    machine.card("2503", service="BasicDisplay")
    assert_reason(wine.backends()["cublas"], "driver.missing", "10de:2503", "580 or newer")
    machine.driver(None)
    assert_reason(wine.backends()["cublas"], "driver.not_loaded", "Device Manager")
