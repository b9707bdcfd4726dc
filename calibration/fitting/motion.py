"""How well a model predicts frames that it was not fitted on, and how far the bench has moved since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import least_squares, minimize_scalar

from calibration.fitting.locate import find_shift, match_tiles
from calibration.model import Array, Mask, spot
from calibration.model.imager import Imager, Motion
from calibration.model.rays import Rays

_SAMPLED_PIXELS = 4000
_LONGEST_KNOCK_CELLS = 30


@dataclass(frozen=True)
class Probe:
    """A frame of the white target behind a fine pattern, in narrow-band light."""

    pattern: Mask
    rays: Rays
    signal: Array
    """Counts above the dark."""
    is_usable: Mask


@dataclass(frozen=True)
class Agreement:
    error: float
    """`|predicted - measured| / |measured|`, with the source's brightness left free."""
    noise_error: float
    """What the frames' own noise would give a perfect model."""

    @property
    def model_error(self) -> float:
        return float(np.sqrt(max(self.error**2 - self.noise_error**2, 0)))


def predicted(imager: Imager, probe: Probe) -> Array:
    frame = imager.frames(imager.cells.transmittance(probe.pattern[None]), probe.rays)[0]
    seen = frame[probe.is_usable].astype(float)
    return frame * np.float32(seen @ probe.signal[probe.is_usable] / max(seen @ seen, 1e-12))


def agreement(imager: Imager, probes: Sequence[Probe], predictions: Sequence[Array]) -> Agreement:
    """Over the pixels that the aperture can light; the rest of a large sensor would add nothing but read noise."""
    lit = tuple(imager.lit_pixels.astype(np.intp).T)
    shares = []
    for probe, prediction in zip(probes, predictions, strict=True):
        measured, expected = (frame[lit][probe.is_usable[lit]].astype(float) for frame in (probe.signal, prediction))
        squares = [np.sum((measured - expected) ** 2), np.sum(imager.sensor.variance(expected))]
        shares.append(np.array(squares) / max(measured @ measured, 1e-12))
    error, noise_error = np.sqrt(np.mean(shares, axis=0))
    return Agreement(float(error), float(noise_error))


def align_wavelength(imager: Imager, probe: Probe, max_offset_nm: float) -> Probe:
    """Return `probe` with its line moved, by at most `max_offset_nm`, to where it explains the frame best."""

    def shift_line(offset_nm: float) -> Probe:
        return replace(probe, rays=replace(probe.rays, wavelengths_nm=probe.rays.wavelengths_nm + offset_nm))

    def compute_error(offset_nm: float) -> float:
        return agreement(imager, [probe], [predicted(imager, shift_line(offset_nm))]).error

    bounds = (-max_offset_nm, max_offset_nm)
    return shift_line(float(minimize_scalar(compute_error, bounds=bounds, options={"xatol": 0.02}).x))


def find_motion(imager: Imager, probes: Sequence[Probe]) -> Motion:
    """The rigid motion of the image that explains the frames best."""
    directs = [imager.corrected(probe.signal) for probe in probes]
    start = _rough_motion(imager, probes[0], directs[0])
    samples = []
    for probe, direct in zip(probes, directs, strict=True):
        cells = np.random.default_rng(0).uniform(0, np.subtract(imager.size, 1), (_SAMPLED_PIXELS, 2))
        pixels = np.rint(imager.moved(start).optics.pixels(cells, probe.rays.centre_nm)).astype(np.intp)
        pixels = np.clip(pixels, 0, np.subtract(imager.camera_shape, 1))
        pixels = pixels[probe.is_usable[tuple(pixels.T)]]
        pattern = spot.padded(imager.cells.transmittance(probe.pattern[None]))
        samples.append((pattern, pixels.astype(float), probe.rays, direct[tuple(pixels.T)].astype(float)))

    # scipy sizes its finite differences by the parameters, so these count from one: renders are single precision.
    def motion(parameters: Array) -> Motion:
        return Motion(
            start.shift_cells + parameters[:2] - 1, start.turn_deg + (parameters[2] - 1) * 100 / max(imager.size)
        )

    def residuals(parameters: Array) -> Array:
        optics, parts = imager.moved(motion(parameters)).optics, []
        for pattern, pixels, rays, measured in samples:
            image = optics.render(pattern, pixels, rays.wavelengths_nm, rays.weights[None]).ravel().astype(float)
            parts.append(image / max(image.mean(), 1e-9) - measured / max(measured.mean(), 1e-9))
        return np.concatenate(parts)

    return motion(
        least_squares(residuals, np.ones(3), diff_step=0.01, loss="soft_l1", f_scale=0.1, xtol=1e-4, max_nfev=12).x
    )


def _rough_motion(imager: Imager, probe: Probe, direct: Array) -> Motion:
    optics, wavelength_nm = imager.optics, probe.rays.centre_nm
    to_pixels = partial(optics.pixels, wavelength_nm=wavelength_nm)
    shift = find_shift(probe.pattern, direct, to_pixels, _LONGEST_KNOCK_CELLS, imager.cells.opened)
    cells, pixels = match_tiles(
        probe.pattern, direct, lambda cells: to_pixels(cells + shift), 3 + max(imager.size) // 50
    )
    if len(cells) < 4:
        return Motion(np.zeros(2), 0.0)
    pivot = optics.cells(optics.centre_px[None], wavelength_nm)
    before, after = ((points - pivot) @ [1, 1j] for points in (cells, optics.cells(pixels, wavelength_nm)))
    turn = np.angle(np.vdot(before - before.mean(), after - after.mean()))
    moved = after - np.exp(1j * turn) * before
    return Motion(np.median([moved.real, moved.imag], axis=1), float(np.degrees(turn)))
