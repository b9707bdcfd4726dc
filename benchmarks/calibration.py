"""How accurate a CASSI calibration is, on simulated benches that it was not tuned on. Needs no public data.

Model error is |predicted - true| / |true| on the noise-free, monochromatic frame of a new random aperture, at six
wavelengths drawn from 400 to 700 nm, with one scale for all six; the worst of them counts. Geometry is the root mean
square over the aperture, at the worst of those wavelengths. Snapshot error is for a broadband scene, through the
operator that `reconstruct` uses. The response is each band's counts from a white target, with one scale for all bands.
"""

from functools import partial

import numpy as np
import torch

import labapp
from benchmarks.benches import on_each, parser
from benchmarks.other_optics import OtherOptics
from calibration.metrics import best_scale
from calibration.model.kernels import band_spectra, calibrated_sensing
from calibration.resampling import interpolation


def errors(predicted, true):
    """Of each of the frames, with the one scale that suits all best."""
    predicted, true = (np.reshape(frames, (len(frames), -1)).astype(float) for frames in (predicted, true))
    scale = np.median(best_scale(predicted, true, axis=1))
    return 100 * np.linalg.norm(scale * predicted - true, axis=1) / np.linalg.norm(true, axis=1)


def response_errors(model, truth, aperture):
    """The model's response is defined mid-field, so whole frames carry it over to the truth's."""
    knots_nm, fine_nm = np.linspace(400, 700, 7), np.arange(370, 740, 0.5)
    totals = [model.predict(aperture, nm).sum() / truth.frame(aperture[0], nm).sum() for nm in knots_nm]
    field = np.interp(model.bands_nm, knots_nm, totals * truth.response(knots_nm) / model.response.at(knots_nm))
    shares = interpolation(fine_nm, model.bands_nm).T
    fitted = field * [spectrum.weights.sum() for spectrum in band_spectra(model, model.bands_nm)]
    ratio = fitted / (shares @ truth.response(fine_nm))
    return 100 * np.abs(ratio / np.median(ratio) - 1)


def snapshot_error(model, truth, aperture):
    sensing, frame = calibrated_sensing(model), truth.frame(aperture[0])[None]
    seen = sensing.grid.read(frame, np.zeros(frame.shape, bool), 1.0)
    predicted = sensing.operator(aperture).forward(torch.from_numpy(truth.reflectance(model.bands_nm))).numpy()
    return 100 * np.linalg.norm((predicted - seen.values)[seen.is_usable]) / np.linalg.norm(seen.values[seen.is_usable])


def on_twin(bandwidth_nm, seed, size, _scene, folder):
    random = np.random.default_rng(seed)
    aperture, wavelengths_nm = (random.random((1, *size)) < 0.5).astype(float), random.uniform(400, 700, 6)
    source = {"bandwidth_nm": bandwidth_nm}
    with labapp.simulated_bench("sim-cassi", size, seed, "textured-objects", source=source) as bench:
        calibration = labapp.calibrate(bench, folder / "calibration.h5", overwrite=True)
        model, truth = calibration.cassi, bench.simulation.truth
    cells = random.uniform(0, np.subtract(size, 1), (500, 2))
    misses = [model.optics.cells(truth.pixels(cells, nm), nm) - cells for nm in wavelengths_nm]
    frames = zip(*((model.predict(aperture, nm), truth.frame(aperture[0], nm)) for nm in wavelengths_nm), strict=True)
    model_errors, response = errors(*frames), response_errors(model, truth, aperture)
    found = calibration.describe()
    return {
        "camera's turn from an axis, degrees": abs((found["rotation_deg"] + 45) % 90 - 45),
        "mirrored": found["mirrored"],
        "pixels a cell": found["pixels_per_cell"],
        "exposures (target 40)": calibration.fit.frames,
        "model error, % (target 1)": model_errors.max(),
        "the same, from 410 to 690 nm": model_errors[np.abs(wavelengths_nm - 550) < 140].max(),
        "geometry, cells (target 0.02)": np.sqrt(np.square(misses).sum(axis=-1).mean(axis=-1)).max(),
        "snapshot error, % (target 2.5)": snapshot_error(model, truth, aperture),
        "response in the worst band, % (target 2)": response.max(),
        "the same, without 400 nm": response[1:].max(),
    }


def on_other_optics(bandwidth_nm, seed, size, _scene, folder):
    """Through a folder of frames, with one exposure throughout and no spectrometer."""
    random, optics = np.random.default_rng(seed), OtherOptics(seed, size)
    aperture, wavelengths_nm = random.random((1, *size)) < 0.5, random.uniform(400, 700, 6)
    labapp.plan_frames(size, "400:700:10", folder / str(seed))
    optics.fill(folder / str(seed), bandwidth_nm, flat_top=seed % 2)
    calibration = labapp.fit_frames(folder / str(seed), folder / "calibration.h5", overwrite=True)
    predicted = [labapp.predict(calibration, aperture, nm) for nm in wavelengths_nm]
    true = [optics.lamp(nm) * optics.image(aperture, nm) for nm in wavelengths_nm]
    return {"model error, % (target 1)": errors(predicted, true).max()}


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--bandwidth-nm", type=float, default=5)
    arguments.add_argument("--other-optics", action="store_true", help="a second simulator, through a folder of frames")
    options = arguments.parse_args()
    on_each(partial(on_other_optics if options.other_optics else on_twin, options.bandwidth_nm), options)
