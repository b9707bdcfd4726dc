"""What the fit knows so far, and the same as one vector of parameters with their prior."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration.fitting import lines
from calibration.fitting.field_stop import FieldStop
from calibration.fitting.priors import plausible_sizes
from calibration.fitting.sweep import Exposure, Line
from calibration.model import Array
from calibration.model.imager import Cells, Imager
from calibration.model.optics import FIELD_POWERS, LOG_SIGMA, QUANTITIES, SHAPE, Optics
from calibration.model.rays import Rays
from calibration.model.sensor import SensorModel
from calibration.model.stray import StrayLight

_FORBIDDEN = 1e-4**-2


@dataclass(frozen=True)
class Estimate:
    """The parts of the model, and the nuisances that only the sweep has."""

    sensor: SensorModel
    optics: Optics
    stray: StrayLight
    cell_gain: Array
    stuck_open: Array
    """The share of each cell that stays open."""
    leakage: float
    line_shape: Array
    weighting: lines.Weighting
    dial_errors_nm: dict[Line, float]
    """How far each line lies off the smooth curve of dispersion."""
    counts: dict[Exposure, float]
    """The brightness of each frame."""
    field_stop: FieldStop | None = None

    @cached_property
    def imager(self) -> Imager:
        opened = self.cell_gain if self.field_stop is None else self.cell_gain * self.field_stop.transmittance
        cells = Cells(opened, opened * (self.leakage + self.stuck_open))
        return Imager(self.sensor, self.optics, self.stray, cells)

    def rays(self, line: Line) -> Rays:
        rays = lines.as_seen(line, self.line_shape, self.weighting).enough_for(self.optics)
        return replace(rays, wavelengths_nm=rays.wavelengths_nm + self.dial_errors_nm.get(line, 0))


class Layout:
    """Optics, stray light, leakage, line shape, dial errors and brightnesses, in this order."""

    def __init__(self, estimate: Estimate, is_rough: bool) -> None:
        self.lines, self.exposures = list(estimate.dial_errors_nm), list(estimate.counts)
        sizes = plausible_sizes(estimate.imager.size, [line.wavelength_nm for line in self.lines])
        if is_rough:
            degrees = FIELD_POWERS.sum(axis=1)
            sizes[SHAPE] = sizes[:, degrees > 3] = sizes[LOG_SIGMA, degrees > 0] = 0
        self.fitted = np.nonzero(sizes)
        parts: list[tuple[Array, Array | float, Array | float]] = [
            # The guess, how far off it may be, and the longest step that the linearisation bears.
            (np.zeros(len(self.fitted[0])), sizes[self.fitted], np.where(self.fitted[0] < LOG_SIGMA, 3.0, 0.4)),
            (np.zeros(len(estimate.stray.shares)), 0.05, 1),
            (np.zeros(1), 0.05, 1),
            (lines.SHAPE_GUESS, lines.SHAPE_DOUBT * np.where(is_rough, [1e-3, 1, 1e-3, 1e-3], 1), lines.SHAPE_STEPS),
            (np.zeros(len(self.lines)), 0.5, 20),
            (np.zeros(len(self.exposures)), 1e3, 0.7),
        ]
        self.guesses, doubts, self.longest_steps = np.hstack([np.broadcast_arrays(*part) for part in parts])
        self._ends = np.cumsum([len(part[0]) for part in parts])
        self.prior = np.diag(doubts**-2.0)
        self._keep_wavelength_scale(estimate.optics, sizes[0, 0] > 0)
        self._tie_shapes_to_width(estimate.optics)

    def columns(self, exposure: Exposure) -> np.ndarray:
        """The parameters that one frame depends on."""
        shared, dials = self._ends[3], self._ends[4]
        return np.r_[:shared, shared + self.lines.index(exposure.line), dials + self.exposures.index(exposure)]

    def pack(self, estimate: Estimate) -> Array:
        optics, dial_errors_nm = estimate.optics.coefficients[self.fitted], list(estimate.dial_errors_nm.values())
        log_counts = np.log(list(estimate.counts.values()))
        return np.r_[optics, estimate.stray.shares, estimate.leakage, estimate.line_shape, dial_errors_nm, log_counts]

    def unpack(self, vector: Array, estimate: Estimate) -> Estimate:
        optics, stray, leakage, line_shape, dial_errors_nm, log_counts = np.split(vector, self._ends[:-1])
        coefficients = estimate.optics.coefficients.copy()
        coefficients[self.fitted] = optics
        return replace(
            estimate,
            optics=replace(estimate.optics, coefficients=coefficients),
            stray=replace(estimate.stray, shares=stray),
            leakage=float(leakage[0]),
            line_shape=np.maximum(line_shape, lines.SHAPE_LEAST),
            dial_errors_nm=dict(zip(self.lines, dial_errors_nm.tolist(), strict=True)),
            counts=dict(zip(self.exposures, np.exp(log_counts).tolist(), strict=True)),
        )

    def _keep_wavelength_scale(self, optics: Optics, is_fitted: np.ndarray) -> None:
        """Forbid the dial errors that the curve of dispersion could mimic."""
        lines_nm = np.array([line.wavelength_nm for line in self.lines])
        cells_per_nm = np.hypot(*(optics.shifts(lines_nm + 1) - optics.shifts(lines_nm)).T)
        curves = np.array([optics.spectral_terms(nm)[0, is_fitted] for nm in lines_nm]) / cells_per_nm[:, None]
        dials = slice(self._ends[3], self._ends[4])
        self.prior[dials, dials] += _FORBIDDEN * curves @ np.linalg.pinv(curves)

    def _tie_shapes_to_width(self, optics: Optics) -> None:
        """A spot that grew longer towards the blue could not be told from the smear of a wide line.

        So its shape may change with wavelength only in step with its width, as it does when the focus changes.
        """
        quantity, field, term = self.fitted
        for shape in range(SHAPE.start, QUANTITIES):
            colours = np.flatnonzero((quantity == shape) & (field == 0) & (term > 0))
            widening = optics.coefficients[LOG_SIGMA, 0, term[colours], None]
            free = widening @ np.linalg.pinv(widening)
            self.prior[np.ix_(colours, colours)] += _FORBIDDEN * (np.eye(len(colours)) - free)
