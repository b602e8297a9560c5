"""Files as Pillow and NumPy save them, through `stepdown run`."""

import json
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image, ImageOps

ORIENTATION = 274
RAMP = np.arange(48 * 64).reshape(48, 64)


@pytest.fixture
def run(tmp_path):
    """Runs a model from ONNX's text syntax in `tmp_path`. Gives its JSON, and its messages."""

    def run(text, *words):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g ' + text)
        onnx.save(model, tmp_path / "m.onnx")
        command = ["stepdown", "run", "m.onnx", "--json", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return json.loads(done.stdout), done.stderr

    return run


def echo(kind="float", channels=1):
    return f"({kind}[1,{channels},H,W] x) => ({kind}[1,{channels},H,W] y) {{ y = Identity(x) }}"


DIFFERENCE = "(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"


def array_in(document):
    output = document["outputs"][0]
    return np.reshape(output["values"], output["shape"])


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_photo_is_turned_upright(run, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    pixels = np.dstack([RAMP // 12, RAMP % 64 * 4, RAMP // 64 * 5]).astype("u1")
    Image.fromarray(pixels).save(tmp_path / name, exif=exif, subsampling=0, quality=95)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / name)))
    document, _ = run(echo(channels=3), "-i", name)
    np.testing.assert_allclose(array_in(document)[0], upright.transpose(2, 0, 1) / 255, atol=0.02)


def test_the_orientation_is_found_behind_other_metadata(run, tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    Image.fromarray((RAMP // 12).astype("u1")).save(tmp_path / "photo.jpg", exif=exif)
    saved = (tmp_path / "photo.jpg").read_bytes()
    xmp = b"http://ns.adobe.com/xap/1.0/\0" + b" " * 60000
    comment = b"a comment"
    segments = b"".join(
        marker + (len(data) + 2).to_bytes(2, "big") + data
        for marker, data in [(b"\xff\xe1", xmp), (b"\xff\xfe", comment), (b"\xff\xe1", xmp)]
    )
    (tmp_path / "photo.jpg").write_bytes(saved[:2] + segments + saved[2:])
    assert run(echo(), "-i", "photo.jpg")[0]["outputs"][0]["shape"] == [1, 1, 64, 48]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("mode", "subsampling"), [("L", 2), ("RGB", 0), ("RGB", 1), ("RGB", 2)])
def test_a_jpeg_that_lacks_pixels_is_refused(run, tmp_path, progressive, mode, subsampling):
    picture = Image.fromarray((RAMP // 12).astype("u1")).crop((0, 0, 50, 35)).convert(mode)
    how = {"progressive": progressive, "subsampling": subsampling, "restart_marker_blocks": 1}
    picture.save(tmp_path / "photo.jpg", **how)
    assert array_in(run(echo(), "-i", "photo.jpg")[0]).shape == (1, 1, 35, 50)

    whole = (tmp_path / "photo.jpg").read_bytes()
    last_restart = max(whole.rfind(bytes([0xFF, code])) for code in range(0xD0, 0xD8))
    first_scan = whole.index(b"\xff\xda")
    for end in last_restart, first_scan:
        (tmp_path / "photo.jpg").write_bytes(whole[:end] + b"\xff\xd9")
        assert run(echo(), "-i", "photo.jpg")[0]["error"]["code"] == "file.invalid"


def test_a_16_bit_png_keeps_its_levels(run, tmp_path):
    levels = RAMP * 21
    Image.fromarray(levels.astype("u2")).save(tmp_path / "scan.png")
    for kind, expected in ("float", levels / 65535), ("uint16", levels):
        document, _ = run(echo(kind), "-i", "scan.png")
        np.testing.assert_allclose(array_in(document)[0, 0], expected, atol=1e-7)
    document, messages = run(echo("uint8"), "-i", "scan.png")
    np.testing.assert_array_equal(array_in(document)[0, 0], np.round(levels / 257))
    assert "16 bits to 8" in messages


def test_a_jpeg_that_is_cut_off_is_refused(run, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64), "u1")
    Image.fromarray(pixels).save(tmp_path / "photo.jpg")
    saved = (tmp_path / "photo.jpg").read_bytes()
    (tmp_path / "photo.jpg").write_bytes(saved[: len(saved) * 3 // 4])
    assert run(echo(), "-i", "photo.jpg")[0]["error"]["code"] == "file.invalid"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_feeds_inputs_by_name_by_choice_or_as_the_only_array(run, tmp_path, save):
    save(tmp_path / "both.npz", b=np.float32([1, 2]), extra=[0], a=np.float32([10, 20]))
    save(tmp_path / "one.npz", **{"long name" * 40: np.float32([5, 5])})
    (tmp_path / "set").mkdir()
    save(tmp_path / "set/1.npz", a=np.float32([3, 3]), b=np.float32([1, 2]))

    assert array_in(run(DIFFERENCE, "-i", "both.npz")[0]).tolist() == [9, 18]
    assert array_in(run(DIFFERENCE, "-i", "one.npz", "both.npz:b")[0]).tolist() == [4, 3]
    assert array_in(run(DIFFERENCE, "-i", "both.npz", "a=one.npz")[0]).tolist() == [4, 3]
    assert array_in(run(DIFFERENCE, "-i", "set")[0]["results"][0]).tolist() == [2, 1]


def test_an_npz_never_stands_in_for_a_missing_file(run, tmp_path):
    np.savez(tmp_path / "only_b.npz", b=np.float32([1, 2]))
    assert run(DIFFERENCE, "-i", "a=only_b.npz")[0]["error"]["code"] == "input.missing"

    for name in "left/1", "left/2", "right/1":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, a=np.float32([3, 3]), b=np.float32([1, 2]))
    results = run(DIFFERENCE, "-i", "a=left", "b=right")[0]["results"]
    assert array_in(results[0]).tolist() == [2, 1]
    assert results[1]["error"]["code"] == "input.missing"


def test_an_npz_that_does_not_fit_says_why(run, tmp_path):
    np.savez(tmp_path / "x.npz", first=np.zeros(2, "f"), second=np.arange(200, dtype="f"))
    error = run(DIFFERENCE, "-i", "x.npz", "x.npz")[0]["error"]
    assert (error["found"], error["remedy"]) == (
        "'first', 'second'",
        "Choose one, as in x.npz:first.",
    )

    saved = (tmp_path / "x.npz").read_bytes()
    flipped = saved.replace(np.float32(100).tobytes(), np.float32(101).tobytes())
    for damaged in flipped, saved[:-30]:
        (tmp_path / "x.npz").write_bytes(damaged)
        assert "damaged" in run(DIFFERENCE, "-i", "x.npz:second")[0]["error"]["message"]


@pytest.mark.parametrize(("kind", "name"), [("float", "x.npy"), ("uint8", "x.png")])
def test_a_flag_that_does_not_apply_is_named(run, tmp_path, kind, name):
    np.save(tmp_path / "x.npy", np.ones((1, 1, 2, 2), "f"))
    Image.new("L", (2, 2)).save(tmp_path / "x.png")
    assert "--mean and --std are not applied" in run(echo(kind), "-i", name, "--std", "2")[1]
    assert "--mean" not in run(echo(), "-i", "x.png", "--std", "2")[1]
    unused = "--backends", "reference", "--option", "simd.max_isa=avx2"
    assert "simd.max_isa=avx2 has no effect" in run(echo(), "-i", "x.png", *unused)[1]
