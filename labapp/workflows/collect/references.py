"""The two ways in which a bench gives the truth of a still scene. Both raise `MovedError` for one that was not."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from calibration.model import Array
from calibration.model.cell_grid import Snapshots
from calibration.model.kernels import calibrated_sensing
from calibration.patterns import coarsest_first, hadamard_codes
from calibration.truth.ghost import Ghost, find_ghost, without_tails
from calibration.truth.inversion import invert_scan, over_white
from calibration.truth.slits import SlitScan
from calibration.truth.stillness import MOST_CHANGE, change_between, change_in_pairs
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration
from labapp.formats.cubes import Cube
from labapp.formats.run import Run
from labapp.progress import OnProgress, reporter
from labapp.workflows.reconstruct import reconstruct

_WITNESS_ROWS = 256
_MOST_UNUSABLE = 0.02
_WHITE_RANGE = (0.6, 1.6)
_MOST_WHITE_SPREAD = 0.12


class MovedError(Exception):
    def __init__(self, change: float) -> None:
        self.change = change


@dataclass(frozen=True)
class White:
    cube: Array
    ghost: Ghost | None


class SlitReference:
    """A CASSI's. The `witness` is shown before the snapshots, and the `scan` after them."""

    def __init__(self, calibration: Calibration) -> None:
        self._model = calibration.cassi
        self._slits = SlitScan(calibrated_sensing(self._model))
        self.witness = np.ones((1, *self._model.size), np.bool_)
        self.scan = self._slits.patterns()
        self.white_scan = np.concatenate([self.scan, self._slits.dashes()])
        self._white: White | None = None

    def learn_white(self, run: Run, progress: OnProgress | None, cancel: threading.Event | None) -> Ghost | None:
        """From the run of `white_scan` on the white target. It returns the bench's ghost, if it has one."""
        planned = self._slits
        white = self._white_of(run, progress, cancel)
        if white.ghost is not None:
            self._slits = SlitScan(calibrated_sensing(without_tails(self._model)), planned)
            trimmed = self._white_of(run, progress, cancel)
            # The bench may truly have light beyond its bands. The model that makes the white target white is right.
            white, self._slits = min((white, planned), (trimmed, self._slits), key=lambda each: each[0].cube.std())
        low, middle, high = np.quantile(np.median(white.cube, axis=0)[self._model.is_illuminated], [0.1, 0.5, 0.9])
        if not _WHITE_RANGE[0] < middle < _WHITE_RANGE[1] or high - low > 2 * _MOST_WHITE_SPREAD * middle:
            raise LabappError(
                f"The white target's reflectance comes out as {low:.2f} to {high:.2f}, not 1. Check that it fills the "
                "view and that the lamp is as it was; 'labapp check' says whether the calibration still holds."
            )
        self._white = white
        return white.ghost

    def change(self, witness: Run, scan: Run) -> float:
        return self._compared(witness, *self._less_all_off(scan))[0]

    def require_unchanged(self, witness: Run, again: Run) -> None:
        first, second = self._read(witness), self._read(again)
        is_usable = first.is_usable[0] & second.is_usable[0]
        _require_still(change_between(first.values[0], second.values, 2 * first.noise_std[0] ** 2, is_usable)[0])

    def cube(self, witness: Run, scan: Run, progress: OnProgress | None, cancel: threading.Event | None) -> Cube:
        assert self._white is not None
        all_off, seen = self._less_all_off(scan)
        change, lamp = self._compared(witness, all_off, seen)
        _require_still(change)
        seen = replace(seen, values=seen.values * lamp.astype(np.float32)[:, None, None])
        data = over_white(self._inverted(seen, self._white.ghost, progress, cancel), self._white.cube)
        data[:, ~self._model.is_illuminated] = 0
        return Cube(data, self._model.bands_nm, scan.simulated, "reflectance", (str(scan.path),))

    def _white_of(self, run: Run, progress: OnProgress | None, cancel: threading.Event | None) -> White:
        _, seen = self._less_all_off(run)
        slits, dashes = slice(len(self.scan) - 1), slice(len(self.scan) - 1, None)
        is_dark = ~np.array([self._slits.is_lit(pattern) for pattern in self.white_scan[len(self.scan) :]])
        ghost = find_ghost(self._as_light(seen.values[dashes]), is_dark & seen.is_usable[dashes])
        seen = Snapshots(seen.values[slits], seen.is_usable[slits], seen.noise_std[slits])
        return White(self._inverted(seen, ghost, progress, cancel), ghost)

    def _read(self, run: Run) -> Snapshots:
        exposure_ms, averages = run.header.exposure_ms or self._model.exposure_ms, run.header.acquisition.averages
        grid = self._slits.sensing.grid
        is_saturated = run.pattern_saturation() & ~self._model.sensor.is_bad
        if is_saturated.sum() > _MOST_UNUSABLE * grid.gain.size * len(is_saturated):
            raise LabappError(f"{run.path} is saturated. Dim the lamp, or close the iris.")
        return grid.read(run.pattern_readings(), is_saturated, exposure_ms, averages)

    def _less_all_off(self, run: Run) -> tuple[Snapshots, Snapshots]:
        seen = self._read(run)
        all_off = Snapshots(seen.values[0], seen.is_usable[0], seen.noise_std[0])
        noise_std = np.hypot(seen.noise_std[1:], all_off.noise_std)
        return all_off, Snapshots(seen.values[1:] - all_off.values, seen.is_usable[1:] & all_off.is_usable, noise_std)

    def _compared(self, witness: Run, all_off: Snapshots, slits: Snapshots) -> tuple[float, Array]:
        whole, count = self._read(witness), len(slits.values)
        # The all-off frame's noise is in every difference, so it adds up coherently.
        variance = whole.noise_std[0] ** 2 + (slits.noise_std**2).sum(axis=0) + (count * all_off.noise_std) ** 2
        is_usable = whole.is_usable[0] & slits.is_usable.all(axis=0)
        return change_between(whole.values[0] - all_off.values, slits.values, variance, is_usable)

    def _as_light(self, values: Array) -> Array:
        """A ghost copies the light as it falls, vignetting included."""
        return (values * self._slits.sensing.grid.gain).astype(np.float32)

    def _inverted(
        self, seen: Snapshots, ghost: Ghost | None, progress: OnProgress | None, cancel: threading.Event | None
    ) -> Array:
        if ghost is not None:
            direct = np.stack([ghost.removed_from(frame) for frame in self._as_light(seen.values)])
            seen = replace(seen, values=(direct / self._slits.sensing.grid.gain).astype(np.float32))
        return invert_scan(self._slits, seen, reporter("Inverting the slit scan", progress, cancel))


class HadamardReference:
    """A single-pixel camera's. Its `witness` is the coarsest rows, which the full `scan` reads again here and there."""

    def __init__(self, calibration: Calibration, size: tuple[int, int]) -> None:
        self._calibration = calibration
        self.scan = hadamard_codes(size)
        self.witness = hadamard_codes(size, min(_WITNESS_ROWS, self.scan.count))
        self._rows = coarsest_first(size)[: self.witness.count]

    def change(self, witness: Run, scan: Run) -> float:
        return change_in_pairs(_pairs(witness), _pairs(scan), self._rows)

    def cube(self, witness: Run, scan: Run, progress: OnProgress | None, cancel: threading.Event | None) -> Cube:
        _require_still(self.change(witness, scan))
        return reconstruct(scan, calibration=self._calibration, progress=progress, cancel=cancel).cube


def _require_still(change: float) -> None:
    if not change <= MOST_CHANGE:
        raise MovedError(change)


def _pairs(run: Run) -> Array:
    """`(row, 2)`, summed over a spectrometer's channels."""
    readings = run.pattern_readings()[: 2 * run.aperture_count]
    return np.asarray(readings.reshape(run.aperture_count, 2, -1).sum(axis=-1, dtype=float))
