"""Cases of the ops around the layers of detectors and speech models, and of integer products."""

from itertools import product

import numpy as np
from case_writer import MS, case, int64, real, scales, whole


def chosen_elements() -> None:
    x = real(2, 3, 4)
    for axis, reduction in ((0, "none"), (1, "max"), (-1, "mul")):
        indices = whole(1, 2, 3, kind="i4", low=-2, high=2)
        name = f"ScatterElements: smaller indices, {reduction}"
        case(name, [x, indices, real(1, 2, 3)], axis=axis, reduction=reduction)
    case("GatherElements: smaller indices", [x, whole(2, 5, 3, kind="i4", low=-3, high=3)], axis=1)
    rows = [real(3, 9), int64(-1, 0, 2).reshape(3, 1), real(3, 9)]
    case("ScatterND: a row twice, from the end", rows, reduction="add")
    for largest, k in product((0, 1), (1, 3, 12)):
        ties = whole(2, 40, kind="f4", low=-4, high=5)
        case(f"TopK: {k} among equals, largest={largest}", [ties, int64(k)], 2, largest=largest)


def boxes() -> None:
    corners = real(2, 24, 4)
    scores = real(2, 2, 24)
    limits = [int64(10), np.float32([0.25]), np.float32([-1.5])]
    case("NonMaxSuppression: any two corners", [corners, scores, *limits])
    case("NonMaxSuppression: centres", [np.abs(corners), scores, *limits], center_point_box=1)
    case("NonMaxSuppression: none kept", [corners, scores, int64(0)])

    regions = np.float32([[1, 0.5, 5, 4], [-3, -2.5, 2, 3], [4, 3, 11, 9], [20, 20, 24, 23]])
    for mode, samples in product(("avg", "max"), (0, 3)):
        case(
            f"RoiAlign: boxes that leave the image, {mode} of {samples}",
            [real(2, 2, 5, 6), regions, int64(1, 0, 1, 0)],
            mode=mode,
            output_height=2,
            output_width=3,
            sampling_ratio=samples,
        )


def sampled_grids() -> None:
    x, grid = real(1, 2, 4, 5), real(1, 3, 4, 2) + 1 / 256
    for mode, padding in product(("nearest", "linear"), ("zeros", "border", "reflection")):
        case(f"GridSample: {mode}, {padding}", [x, grid], mode=mode, padding_mode=padding)
    case("GridSample: mirrored at centres", [x, grid], padding_mode="reflection", align_corners=1)
    case("GridSample: cubic", [x, grid], mode="cubic")
    shrunk = [real(1, 1, 3, 40), None, None, int64(1, 1, 5, 3)]
    case(
        "Resize: a wide filter on one axis, and the other grows", shrunk, mode="linear", antialias=1
    )


def spectra() -> None:
    """Lengths with each kind of factor. 37 and 74 have one that is too large for a pass."""
    for length, inverse in product((1, 8, 30, 31, 37, 74), (0, 1)):
        x = real(3, length, 1 + inverse)
        transform = np.fft.ifft if inverse else np.fft.fft
        terms = transform(x.astype("f8") @ [1, 1j][: 1 + inverse], axis=1)
        expected = np.stack([terms.real, terms.imag], 2).astype("f4")
        name = f"DFT: of {length}, inverse={inverse}"
        case(name, [x], inverse=inverse, source="NumPy", expected=[expected], tolerance=1e-6)


def integer_products() -> None:
    """NumPy has the values, since ONNX Runtime saturates, and lacks some signs and zero points."""
    for left, right in product(("u1", "i1"), repeat=2):
        a, b = whole(2, 3, 9, high=256).view(left), whole(9, 5, high=256).view(right)
        for a_shape, b_shape in (((), (5,)), ((2, 3, 1), ())):
            a_zero = whole(*a_shape, high=256).view(left)
            b_zero = whole(*b_shape, high=256).view(right)
            expected = (a.astype("i4") - a_zero) @ (b.astype("i4") - b_zero)
            side = "rows" if a_shape else "columns"
            name = f"MatMulInteger: {a.dtype} by {b.dtype}, zeros for {side}"
            case(name, [a, b, a_zero, b_zero], source="NumPy", expected=[expected], tolerance=0)

    weights = [whole(2, depth, 36, kind="i1", low=-64, high=64) for depth in (5, 9)]
    lengths = np.int32([4, 2, 3])
    steps = [scales(2) / 4, whole(2, kind="i1", low=-9, high=9)] * 2
    case(
        MS + "DynamicQuantizeLSTM: a batch, lengths and zero points",
        [real(4, 3, 5), *weights, real(2, 72), lengths, None, None, None, *steps],
        3,
        tolerance=1e-2,
        hidden_size=9,
        direction="bidirectional",
    )


FAMILIES = [chosen_elements, boxes, sampled_grids, spectra, integer_products]
