"""Looking at apertures before they are used, and holding one of their patterns on the mirrors."""

from dataclasses import dataclass

import numpy as np

from calibration.alignment import TEST_PATTERNS, named_pattern
from calibration.fitting.cassi import CassiFit
from calibration.model import Array, Mask
from calibration.model.rays import Rays
from calibration.patterns import Codes
from drivers import Host
from labapp.acquisition.recorder import check_size
from labapp.bench import Bench, BenchConfig, read_bench
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.output import PathLike
from labapp.workflows.capture import Apertures, chosen_codes

_RAY_STEP_NM = 5


@dataclass(frozen=True)
class AperturePreview:
    shots: int
    patterns: int
    """Binary ones, of which a grey or signed aperture takes several."""
    pattern: Mask
    transmittance: float
    """Of that pattern."""
    predicted: Array | None
    """Of a white target behind it: a CASSI's frame in counts per ms, or the light that each cell passes."""


def preview_apertures(
    bench_file: PathLike | BenchConfig,
    apertures: Apertures,
    *,
    seed: int = 0,
    index: int = 0,
    calibration: PathLike | Calibration | None = None,
    wavelength_nm: float | None = None,
) -> AperturePreview:
    """The pattern `index` of those that a capture would show. The prediction is under the lamp, or 1 nm of it."""
    config = bench_file if isinstance(bench_file, BenchConfig) else read_bench(bench_file)
    codes = _codes(Bench(config, Host(), {}), apertures, seed)
    pattern, predicted = _pattern(codes, index), None
    if calibration is not None:
        predicted = _predicted(read_calibration(calibration), pattern, wavelength_nm)
    return AperturePreview(codes.count, codes.count * len(codes.weights), pattern, float(pattern.mean()), predicted)


def upload(bench: Bench, apertures: Apertures, *, seed: int = 0, index: int = 0) -> None:
    """Put one pattern on the mirrors. It stays until the bench is next used or closed."""
    bench.show(chosen_pattern(bench, apertures, seed, index))


def chosen_pattern(bench: Bench, apertures: Apertures, seed: int, index: int) -> Mask:
    """`apertures` may also name a test pattern."""
    if isinstance(apertures, str) and apertures in TEST_PATTERNS:
        return named_pattern(apertures, bench.config.aperture.size)
    return _pattern(_codes(bench, apertures, seed), index)


def _codes(bench: Bench, apertures: Apertures, seed: int) -> Codes:
    codes, _ = chosen_codes(apertures, bench, seed)
    check_size(bench, codes)
    return codes


def _pattern(codes: Codes, index: int) -> Mask:
    shot, plane = divmod(index, len(codes.weights))
    if not 0 <= shot < codes.count:
        raise LabappError(f"There is no pattern {index}. Choose 0 to {codes.count * len(codes.weights) - 1}.")
    return codes.make(slice(shot, shot + 1))[0, plane]


def _predicted(calibration: Calibration, pattern: Mask, wavelength_nm: float | None) -> Array:
    if calibration.fit.model.size != pattern.shape:
        raise LabappError(f"{calibration.path} is for another size of aperture. Calibrate this bench.")
    if not isinstance(calibration.fit, CassiFit):
        return pattern * calibration.fit.model.field
    model = calibration.fit.model
    if wavelength_nm is not None:
        return model.predict(pattern[None].astype(np.float32), wavelength_nm)[0] / model.exposure_ms
    rays_nm = np.arange(model.bands_nm[0], model.bands_nm[-1] + 1, _RAY_STEP_NM)
    rays = Rays(rays_nm, model.response.at(rays_nm) * _RAY_STEP_NM)
    return model.frames(model.cells.transmittance(pattern[None]) * model.lamp_field, rays)[0]
