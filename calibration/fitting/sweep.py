"""The frames that calibrate a CASSI: which to take, and which part each one plays in the fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calibration.errors import DataError
from calibration.model import Array, Mask, Size

LEAST_LINES = 5
LEAST_SIDE_CELLS = 24
_LINES = 8
DOT_FRAME_COUNT = 6
DOT_FRACTION = 0.012
_BLOBS_ACROSS = 11
_LONGEST_REACH_NM = 60
_SHORTEST_NM = 330


@dataclass(frozen=True)
class Line:
    """Narrow-band light, as the source's dial or the filter's label gives it. `bandwidth_nm` is its FWHM."""

    wavelength_nm: float
    bandwidth_nm: float
    spectrum: Array | None = field(default=None, compare=False)
    """If a spectrometer saw it: `(2, point)`, wavelengths and the line's counts over the lamp's."""


Light = Line | Literal["white", "dark"]


@dataclass(frozen=True)
class Step:
    light: float | Literal["white", "dark"]
    pattern: Mask


@dataclass(frozen=True, eq=False)
class Exposure:
    """One raw frame of the white target."""

    light: Light
    pattern: Mask
    frame: NDArray[Any]
    exposure_ms: float
    source_power: float = 1.0

    @property
    def line(self) -> Line:
        assert isinstance(self.light, Line)
        return self.light


def choose_lines(
    bands_nm: Array, offered_nm: Sequence[float] | None = None, *, is_measured: bool = False
) -> list[float]:
    """Eight wavelengths across the bands, closer in the blue, where a prism's curve bends most.

    The outer ones keep clear of a filter's edge, which would pull their images sideways. If a spectrometer measures
    the lines, that pull is known, and they can lie further out.
    """
    inwards = np.array([0.03, 0]) if is_measured else np.array([0.04, -0.04])
    first_nm, last_nm = bands_nm[[0, -1]] + inwards * np.clip(np.ptp(bands_nm), 250, 300) * min(
        np.ptp(bands_nm) / 120, 1
    )
    wanted_nm = 1 / np.linspace(1 / first_nm, 1 / last_nm, _LINES)
    if offered_nm is None:
        lines_nm = sorted({float(round(nm)) for nm in wanted_nm})
    else:
        lines_nm = sorted({nm for nm in offered_nm if bands_nm[0] - 15 <= nm <= bands_nm[-1] + 15})
        while len(lines_nm) > _LINES:
            gaps = np.subtract(lines_nm[2:], lines_nm[:-2])
            del lines_nm[1 + int(gaps.argmin())]
    require_coverage(lines_nm, bands_nm)
    return lines_nm


def distinct_lines(lines_nm: Sequence[float]) -> int:
    return 1 + int((np.diff(sorted(lines_nm)) >= 3).sum())


def require_coverage(lines_nm: Sequence[float], bands_nm: Array) -> None:
    if bands_nm[0] < _SHORTEST_NM:
        raise DataError(f"The model of the prism holds from {_SHORTEST_NM} nm. Start the bands there or above.")
    listed = ", ".join(f"{nm:g}" for nm in sorted(lines_nm))
    if distinct_lines(lines_nm) < LEAST_LINES:
        raise DataError(
            f"Calibrating needs {LEAST_LINES} or more wavelengths across the bands, not these: {listed or 'none'}. "
            "Add filters, or widen the bands."
        )
    if max(min(lines_nm) - bands_nm[0], bands_nm[-1] - max(lines_nm)) > _LONGEST_REACH_NM:
        raise DataError(
            f"The bands ({bands_nm[0]:g} to {bands_nm[-1]:g} nm) reach more than {_LONGEST_REACH_NM} nm past the "
            f"source's wavelengths ({listed}). Add a filter at that end, or narrow the bands."
        )


def plan_sweep(size: Size, lines_nm: Sequence[float], *, is_tunable: bool) -> list[Step]:
    """The lit frames, in an order that changes the light as seldom as it can.

    All of them are about equally bright where they are lit, so one exposure can serve throughout.
    """
    from scipy.ndimage import gaussian_filter  # Readers of files import this module, and need not wait for scipy.

    if min(size) < LEAST_SIDE_CELLS:
        raise DataError(
            f"Calibrating needs an aperture of at least {LEAST_SIDE_CELLS}x{LEAST_SIDE_CELLS} cells, not "
            f"{size[0]}x{size[1]}. Choose a larger one."
        )
    random = np.random.default_rng(0)
    red_to_blue = sorted(lines_nm, reverse=True)
    first_nm = red_to_blue.pop(len(red_to_blue) // 3)
    blobs = gaussian_filter(random.normal(size=size), 0.4 * max(np.sqrt(np.prod(size)) / _BLOBS_ACROSS, 3), mode="wrap")

    def halves_and_whole(line_nm: float) -> list[Step]:
        half = random.random(size) < 0.5
        return [Step(line_nm, np.ones(size, bool)), Step(line_nm, half), Step(line_nm, ~half)]

    steps = [*halves_and_whole(first_nm), Step(first_nm, blobs > np.median(blobs))]
    steps += [Step("white", random.random(size) < DOT_FRACTION) for _ in range(DOT_FRAME_COUNT)]
    steps.append(Step("white", np.zeros(size, bool)))
    for line_nm in red_to_blue:
        steps += halves_and_whole(line_nm)
    # Two frames to judge the fit by. The last one returns to the first light, and so shows if the bench has moved.
    between_nm = round((red_to_blue[-3] + red_to_blue[-2]) / 2) if is_tunable else red_to_blue[-1]
    return [*steps, *(Step(float(line_nm), random.random(size) < 0.5) for line_nm in (between_nm, first_nm))]


@dataclass(frozen=True)
class Roles:
    """Told from the patterns and lights alone, so that frames may be taken in any order."""

    darks: list[Exposure]
    locator: Exposure
    fitted: dict[Line, list[Exposure]]
    """For each line: a random half of the cells, the other half, and all of them."""
    held_out: list[Exposure]
    dots: list[Exposure]
    closed: Exposure
    """Under the lamp, with every mirror off."""


def assign_roles(exposures: Sequence[Exposure]) -> Roles:
    white = [exposure for exposure in exposures if exposure.light == "white"]
    narrow = [exposure for exposure in exposures if isinstance(exposure.light, Line)]
    fine = [exposure for exposure in narrow if _edge_share(exposure.pattern) > 0.4]
    locators = [exposure for exposure in narrow if 0 < _edge_share(exposure.pattern) <= 0.4]
    held_out = [one for one in fine if not any((one.pattern != other.pattern).all() for other in fine)]
    fitted: defaultdict[Line, list[Exposure]] = defaultdict(list)
    for exposure in fine:
        if exposure not in held_out:
            fitted[exposure.line].append(exposure)
    for exposure in narrow:
        if exposure.pattern.all() and exposure.line in fitted:
            fitted[exposure.line].append(exposure)
    darks = [exposure for exposure in exposures if exposure.light == "dark"]
    dots = [exposure for exposure in white if exposure.pattern.any()]
    closed = [exposure for exposure in white if not exposure.pattern.any()]
    for needed, name in [
        (darks, "with the source off"),
        (locators, "of the coarse pattern"),
        (held_out, "to keep out of the fit (the last two of the plan)"),
        (dots, "of the dots under the lamp"),
        (closed, "under the lamp with every mirror off"),
    ]:
        if not needed:
            raise DataError(f"The sweep has no frame {name}. Take every frame of the plan.")
    return Roles(darks, locators[0], dict(fitted), held_out, dots, closed[0])


def _edge_share(pattern: Mask) -> float:
    return float((pattern[:, 1:] != pattern[:, :-1]).mean())
