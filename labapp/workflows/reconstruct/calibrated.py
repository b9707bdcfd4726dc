"""Camera frames of a calibrated CASSI, as a problem for a decoder."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from calibration.model import Array
from calibration.model.cell_grid import CellGrid, FilteredFrame, Snapshots
from calibration.model.imager import Cells, Motion
from calibration.model.kernels import Sensing, calibrated_sensing
from calibration.model.textbook import scanned_operator
from calibration.quality.assessment import Assessment
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration
from labapp.formats.design_folder import Filters
from labapp.formats.run import Run, as_run
from labapp.workflows.reconstruct.frames import Frames
from labapp.workflows.reconstruct.problem import MAX_UNUSABLE_FRACTION, Problem, describe_drift
from labapp.workflows.scan import PURPOSE as SCAN

if TYPE_CHECKING:
    from calibration.decoders import Drift
    from calibration.sensing import Gated, Operator


def calibrated_problem(
    frames: Frames, calibration: Calibration, bands_nm: Array | None, scan: Source | Run | None, find_drift: bool
) -> Problem:
    model = calibration.cassi
    wanted_nm = model.bands_nm if bands_nm is None else np.sort(bands_nm)
    # Light beyond a narrower choice of bands is in the frames all the same, so it is solved for and then left out.
    half_step_nm = np.diff(model.bands_nm).min() / 2
    below_nm = model.bands_nm[model.bands_nm < wanted_nm[0] - half_step_nm]
    bands_nm = np.r_[below_nm, wanted_nm, model.bands_nm[model.bands_nm > wanted_nm[-1] + half_step_nm]]
    sensing = calibrated_sensing(model, bands_nm)
    if scan is not None and (frames.filters or frames.shutter is not None):
        raise LabappError(
            f"--mask does not go with {'a colour-coded run' if frames.filters else 'a shutter'}. Leave it out."
        )
    scanned = None
    if scan is not None:
        scanned = scanned_operator(
            sensing, frames.patterns, _scanned_frames(scan, calibration, frames.patterns, sensing)
        )
    problem = ProblemBuilder(frames, sensing, find_drift=find_drift, operator=scanned).build_problem(frames)
    kept = slice(len(below_nm), len(below_nm) + len(wanted_nm))
    simulated = frames.simulated or calibration.header.simulated
    return replace(problem, kept_bands=kept, simulated=simulated, bench=calibration.header.fingerprint)


class ProblemBuilder:
    """Turns frames into registered and tested problems. All must have the patterns of the `frames` that it starts with.

    `operator` takes the place of the calibrated one.
    """

    def __init__(self, frames: Frames, sensing: Sensing, *, find_drift: bool, operator: Operator | None = None) -> None:
        from calibration.quality.registration import FrameRegistrar

        self._sensing, self._operator = sensing, operator or build_operator(frames, sensing)
        self._registrar = FrameRegistrar(self._operator, find_drift=find_drift)

    def build_problem(self, frames: Frames) -> Problem:
        grid = self._sensing.grid
        filtered = list(map(grid.filter_frame, frames.signals, frames.is_saturated, strict=True))
        points = np.indices(grid.shape)

        def resample(drift: Drift) -> Snapshots:
            moved = grid.displace(drift.apply(points[0], points[1], grid.shape) - points) if any(drift) else grid
            return _sample_frames(frames, filtered, moved)

        registration = self._registrar.register(resample)
        motion = None if registration.drift is None else _to_motion(registration.drift, grid)
        corrections = describe_drift(motion, "cells")
        problem = _assemble_problem(frames, self._sensing, self._operator, registration.snapshots)
        if saturated_count := np.count_nonzero(frames.is_saturated & ~grid.imager.sensor.is_bad):
            corrections += (f"Left out {saturated_count:,} saturated pixels.",)
        if not frames.is_exposure_known:
            problem = replace(problem, units="relative")
            corrections += (
                "The frames state no exposure, so the cube's scale is arbitrary. Give --exposure-ms for reflectance.",
            )
        return replace(problem, drift=motion, assessment=Assessment((registration.test,), corrections))


def sensed_problem(frames: Frames, sensing: Sensing) -> Problem:
    """The problem as `sensing` has it, with no drift correction and no tests."""
    filtered = map(sensing.grid.filter_frame, frames.signals, frames.is_saturated, strict=True)
    snapshots = _sample_frames(frames, filtered, sensing.grid)
    return _assemble_problem(frames, sensing, build_operator(frames, sensing), snapshots)


def build_gated_operator(frames: Frames, sensing: Sensing) -> Operator:
    """Build the operator that the decoder gets, with any shutter. `labapp export` and `finetune` use the same one."""
    operator = build_operator(frames, sensing)
    return operator if frames.shutter is None else apply_shutter(frames.shutter, operator)


def build_operator(frames: Frames, sensing: Sensing) -> Operator:
    """The operator of the snapshots, before any shutter."""
    from calibration.sensing import ColourCoded

    if not frames.has_leakage:
        cells = sensing.cells
        sensing = replace(sensing, cells=Cells(cells.opened - cells.closed, np.zeros_like(cells.closed)))
    if not frames.filters:
        return sensing.operator(frames.patterns)
    filters = filter_curves(frames.filters, sensing.bands_nm)
    return ColourCoded([sensing.operator(each) for each in np.split(frames.patterns, len(filters))], filters)


def _sample_frames(frames: Frames, filtered: Iterable[FilteredFrame], grid: CellGrid) -> Snapshots:
    """The snapshots on `grid`, summed over the filters of a colour-coded run."""
    seen = grid.sample(filtered, frames.exposure_ms, frames.averages)
    if (unusable := min(np.count_nonzero(~seen.is_usable) / frames.patterns.size, 1)) > MAX_UNUSABLE_FRACTION:
        raise LabappError(f"{unusable:.0%} of the image is saturated or not a number. Capture with a shorter exposure.")
    if not np.mean(seen.values[seen.is_usable]) > 0.5 * np.median(seen.noise_std):
        raise LabappError("The frames hold no light. Check the lamp and the shutter, and that they are raw counts.")
    if not frames.filters:
        return seen
    values, is_usable, noise_std = (
        each.reshape(len(frames.filters) - 1, -1, *each.shape[1:])
        for each in (seen.values, seen.is_usable, seen.noise_std)
    )
    return Snapshots(np.add.reduce(values), np.logical_and.reduce(is_usable), np.linalg.norm(noise_std, axis=0))


def _assemble_problem(frames: Frames, sensing: Sensing, operator: Operator, seen: Snapshots) -> Problem:
    if frames.shutter is not None:
        operator, seen = _summed_over_slots(frames.shutter, operator, seen)
    return Problem(
        operator,
        seen.values,
        seen.is_usable,
        seen.noise_std,
        sensing.bands_nm,
        "reflectance",
        frames.simulated,
        is_ghost_removed=sensing.grid.imager.stray.ghost is not None,
        is_measured=sensing.is_illuminated,
    )


def filter_curves(filters: Filters, bands_nm: Array) -> Array:
    """`(filter, band)`."""
    return np.array([np.interp(bands_nm, filters[0], curve) for curve in filters[1:]])


def apply_shutter(shutter: Array, slots: Operator) -> Gated:
    """The operator that adds up the time slots that `slots` measures, as `shutter` opens each pixel."""
    from calibration.sensing.gated import Gated, shutter_gates

    frame_count, *frame_shape = slots.measurement_shape
    if (expected_count := len(shutter) * shutter.shape[1]) != frame_count:
        raise LabappError(
            f"The shutter is for {expected_count} frames, and there are {frame_count}. Use its design's apertures, "
            "which must be of 0 and 1, or choose a decoder that has no shutter."
        )
    return Gated(slots, shutter_gates(shutter, tuple(frame_shape)))


def _summed_over_slots(shutter: Array, slots: Operator, seen: Snapshots) -> tuple[Operator, Snapshots]:
    operator = apply_shutter(shutter, slots)
    gates = operator.gates.numpy()
    values, is_usable, noise_std = (each.reshape(gates.shape) for each in (seen.values, seen.is_usable, seen.noise_std))
    is_open = gates > 0
    summed = Snapshots(
        np.sum(gates * values, axis=1, where=is_open),
        np.logical_and.reduce(is_usable, axis=1, where=is_open) & np.logical_or.reduce(is_open, axis=1),
        np.sqrt(np.sum(np.square(gates * noise_std), axis=1, where=is_open)),
    )
    return operator, summed


def _to_motion(drift: Drift, grid: CellGrid) -> Motion:
    """A `Drift` rotates about the grid's centre, and a `Motion` about that of the optics."""
    distance_px = np.hypot(*(grid.pixels - grid.imager.optics.centre_px[:, None, None]))
    row, column = np.unravel_index(distance_px.argmin(), distance_px.shape)
    return Motion(drift.apply(row, column, grid.shape) - (row, column), drift.turn_deg)


def _scanned_frames(source: Source | Run, calibration: Calibration, patterns: np.ndarray, sensing: Sensing) -> Array:
    """`(shot, band, row, column)` on the cell grid."""
    scan = as_run(source)
    if scan is None or scan.header.purpose != SCAN:
        raise LabappError(
            "With a calibration, --mask takes the run that 'labapp scan' made. Give that, or leave it out."
        )
    calibration.require_for_run(scan)
    if not np.array_equal(scan.patterns(), patterns):
        raise LabappError(f"{scan.path} is a scan of other apertures. Scan the ones that the frames were taken with.")
    scanned = np.empty((len(patterns), len(sensing.bands_nm), *sensing.grid.shape), np.float32)
    dark = lru_cache(2)(scan.dark)  # A band's shots share at most two exposures.
    for band, band_nm in enumerate(sensing.bands_nm):
        is_in_band = np.abs(scan.log["wavelength_nm"] - band_nm) < 0.5
        for shot in range(len(patterns)):
            tries = np.flatnonzero(is_in_band & (scan.log["pattern"] == shot))
            if not len(tries):
                raise LabappError(f"{scan.path} has no frame at {band_nm:g} nm. Scan the bands of the calibration.")
            exposure_ms = float(np.nan_to_num(scan.log["exposure_ms"][tries[-1]], nan=1))
            signal = scan.raw_frames(slice(tries[-1], tries[-1] + 1)) - dark(exposure_ms)
            scanned[shot, band] = sensing.grid.read(signal, np.zeros(signal.shape, bool), exposure_ms).values[0]
    return scanned
