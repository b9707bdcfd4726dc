"""The calibrated model of a CASSI bench, in the camera's pixels. It holds for any aperture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import Akima1DInterpolator

from calibration.errors import DataError, PoorFitError
from calibration.model import Array, Mask
from calibration.model.imager import Imager
from calibration.model.rays import Rays

_MOST_LIGHT_OUTSIDE = 0.12
_EVENING_NM = 7.0
_EDGE_NM = 4.0
_SPIKY_SHARE = 0.1
_MIN_STOP_TRANSMITTANCE = 0.3


@dataclass(frozen=True)
class Response:
    """What a white target gives under the scene's lamp: lamp times throughput times the sensor's efficiency."""

    wavelengths_nm: Array
    counts_per_ms_nm: Array

    def at(self, wavelengths_nm: Array) -> Array:
        return np.exp(self._log_curve(np.clip(wavelengths_nm, self.wavelengths_nm[0], self.wavelengths_nm[-1])))

    @cached_property
    def _log_curve(self) -> Akima1DInterpolator:
        return Akima1DInterpolator(self.wavelengths_nm, np.log(self.counts_per_ms_nm))

    def evened(self, bands_nm: Array) -> Response:
        """Within the bands, with a filter's edges and a lamp's spikes taken out: a local quadratic, 7 nm wide."""
        fine_nm = np.arange(bands_nm[0] + _EDGE_NM, bands_nm[-1] - _EDGE_NM, 0.25)
        counts = np.interp(fine_nm, self.wavelengths_nm, self.counts_per_ms_nm)  # A spline would add to a spike's area.
        places_nm = np.linspace(bands_nm[0], bands_nm[-1], 76)
        evened = []
        for offsets_nm in fine_nm - places_nm[:, None]:
            weights = np.exp(-((offsets_nm / (2 * _EVENING_NM)) ** 2))
            evened.append(np.polynomial.polynomial.polyfit(offsets_nm, counts, 2, w=weights)[0])
        return Response(places_nm, np.maximum(evened, 1e-4 * counts.max()))

    def for_single_wavelengths(self, bands_nm: Array) -> Response:
        """A lamp of separate lines has no light between them, so there its mean over the neighbourhood stands in."""
        evened = self.evened(bands_nm)
        fine_nm = np.linspace(bands_nm[0], bands_nm[-1], 601)
        is_spiky = np.quantile(np.abs(self.at(fine_nm) / evened.at(fine_nm) - 1), 0.85) > _SPIKY_SHARE
        return evened if is_spiky else self

    def require_within(self, bands_nm: Array) -> None:
        """Light past the bands' ends is put down to the first and last band. That is right only for a little."""
        half_step_nm = np.gradient(bands_nm)[[0, -1]] / 2
        shares = self.counts_per_ms_nm * np.gradient(self.wavelengths_nm)
        below = shares[self.wavelengths_nm < bands_nm[0] - half_step_nm[0]].sum() / shares.sum()
        above = shares[self.wavelengths_nm > bands_nm[-1] + half_step_nm[1]].sum() / shares.sum()
        if below + above > _MOST_LIGHT_OUTSIDE:
            raise PoorFitError(
                f"Light outside the bands reaches the camera: {below:.0%} of the lamp's signal lies below "
                f"{bands_nm[0]:g} nm and {above:.0%} above {bands_nm[-1]:g} nm. Put a band-pass filter for "
                f"{bands_nm[0]:g} to {bands_nm[-1]:g} nm in the light path, or widen the bands."
            )


@dataclass(frozen=True)
class CassiModel(Imager):
    response: Response
    lamp_field: Array
    """`(row, column)`: how the scene's lamp lights the cells, relative to the narrow-band source."""
    bands_nm: Array
    exposure_ms: float
    """Of the frames under the lamp."""
    field_stop: Array | None = None
    """`(row, column)`: the transmittance of the field stop, which `cells` already includes. None without a stop."""

    @property
    def is_illuminated(self) -> Mask:
        """`(row, column)`: the cells that the field stop leaves enough light to measure."""
        return np.ones(self.size, np.bool_) if self.field_stop is None else self.field_stop >= _MIN_STOP_TRANSMITTANCE

    @cached_property
    def _line_response(self) -> Response:
        return self.response.for_single_wavelengths(self.bands_nm)

    @cached_property
    def last_sensing(self) -> dict[bytes, Any]:
        """`calibrated_sensing` keeps its latest result here, so that run after run shares it."""
        return {}

    def require_size(self, apertures: Array) -> None:
        if apertures.shape[1:] != self.size:
            raise DataError(
                f"The apertures have {apertures.shape[1]}x{apertures.shape[2]} cells, but the calibration is for "
                f"{self.size[0]}x{self.size[1]}. Use apertures of that size, or calibrate again."
            )

    def predict(self, apertures: Array, wavelength_nm: float) -> Array:
        """Counts above the dark, `(shot, row, column)`, of a white target under 1 nm of the lamp for `exposure_ms`."""
        self.require_size(apertures)
        shortest_nm, longest_nm = self.optics.range_nm
        if not shortest_nm <= wavelength_nm <= longest_nm:
            raise DataError(
                f"The calibration covers {shortest_nm:.0f} to {longest_nm:.0f} nm, not {wavelength_nm:g} nm. "
                "Choose a wavelength within that, or calibrate over wider bands."
            )
        line_nm = np.array([float(wavelength_nm)])
        rays = Rays(line_nm, self._line_response.at(line_nm) * self.exposure_ms)
        return self.frames(self.cells.transmittance(apertures) * self.lamp_field, rays)
