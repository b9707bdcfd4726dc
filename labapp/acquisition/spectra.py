"""Spectra of several lights or spots, each at its own exposure."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from calibration.photometry import Level
from labapp.acquisition.exposure import expose_for
from labapp.acquisition.meter import read
from labapp.bench import Bench

_AVERAGES = 8


class SpectrumSeries:
    """The darks wait until the end, so that the shutter, or the person who stands in for it, closes only once."""

    def __init__(self, bench: Bench, discard: int = 0) -> None:
        """After every change, `discard` more spectra are thrown away than the driver does by itself."""
        self._discard = discard
        self._spectrometer = bench.spectrometer
        self._retries = bench.config.acquisition.retries
        self._taken: dict[Hashable, tuple[NDArray[np.float64], float | None]] = {}

    def take(self, name: Hashable) -> None:
        exposure_ms = expose_for(self._spectrometer, self._level)
        self._taken[name] = self._mean(), exposure_ms

    def finish(self) -> dict[Hashable, NDArray[np.floating]]:
        """Call it in the dark. It gives each spectrum in linear counts per ms."""
        spectra = {}
        for name, (counts, exposure_ms) in self._taken.items():
            if exposure_ms is not None:
                self._spectrometer.set_nearest_exposure(exposure_ms)
            spectra[name] = self._spectrometer.linearise(counts - self._mean()) / (exposure_ms or 1)
        return spectra

    def _flush(self) -> None:
        for _ in range(self._discard):
            read(self._spectrometer, self._retries)

    def _mean(self) -> NDArray[np.float64]:
        self._flush()
        return np.mean([read(self._spectrometer, self._retries)[0] for _ in range(_AVERAGES)], axis=0, dtype=float)

    def _level(self) -> Level:
        self._flush()
        # Every spectrum has stretches without light, which stand in for the dark. Lone hot pixels are passed over.
        counts = read(self._spectrometer, self._retries)[0]
        peak, floor = float(np.minimum(counts[1:], counts[:-1]).max()), float(np.quantile(counts, 0.02))
        return Level(peak, peak - floor, 3 * float(np.median(np.abs(np.diff(counts)))))
