"""The demo's page."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from calibration.colour import true_colour
from calibration.model import Array
from labapp.formats.calibration import Calibration
from labapp.formats.output import PathLike
from labapp.formats.run import Run
from labapp.reports.comparison import draw_regions, draw_spectra
from labapp.reports.page import Picture, Section, new_axes, picture, plot, write_page
from labapp.reports.scores import spoken_scores

if TYPE_CHECKING:
    from labapp.workflows.compare import Comparison
    from labapp.workflows.finetune import Finetuning

_CAPTIONS = {"uncalibrated": "Without calibration", "untuned": "With calibration", "tuned": "Fine-tuned"}


@dataclass(frozen=True)
class DemoPage:
    calibration: Calibration
    run: Run
    tuning: Finetuning
    truth: Array
    wavelengths_nm: Array | None
    cubes: dict[str, Array]
    scores: dict[str, tuple[float, float]]
    """The PSNR and the spectral angle of each cube."""
    comparison: Comparison


def write_demo_report(page: DemoPage, path: PathLike, overwrite: bool) -> None:
    is_cassi, fit, shots = page.run.fingerprint.system == "cassi", page.calibration.fit, page.run.aperture_count
    textbook = (
        "the same decoder with an affine registration, the ideal mask and evenly spaced shifts"
        if is_cassi
        else "TV with the ideal patterns, which leaves in the uneven light and the lamp's drift"
    )
    pictures = [picture("The scene", true_colour(page.truth, page.wavelengths_nm, peak=1.0))]
    for name, caption in _CAPTIONS.items():
        score = f"{page.scores[name][0]:.1f} dB" + f", {page.scores[name][1]:.3f} rad" * is_cassi
        pictures.append(picture(f"{caption}: {score}", true_colour(page.cubes[name], page.wavelengths_nm, peak=1.0)))
    (measure, before), (_, after) = (
        next(iter(spoken_scores(each).items())) for each in (page.tuning.before, page.tuning.after)
    )
    tuned = f"Fine-tuning saw no truth. On {page.tuning.kept_aside}: {measure.lower()} {before}, then {after}."
    learned = f"{shots} apertures were" if shots > 1 else "One aperture was"
    sections = [
        Section("Reconstruction", f"Without calibration means {textbook}. {tuned}", pictures),
        Section(
            "Capture",
            f"{learned} learned for this bench, in seconds, and shown on the DMD.",
            _capture(page.run, is_cassi),
        ),
        Section(
            "Spectra",
            "The same apertures and decoder, with the spectrometer in the photodiode's place. " * (not is_cassi)
            + "The cube's reflectance, beside the spectrometer's in black.",
            _spectra(page.comparison),
        ),
    ]
    spectral = {} if is_cassi else {"spectral/": "The same again, with '--sensor spectrometer'."}
    write_page(
        path,
        overwrite,
        title=f"labapp demo: {'a CASSI' if is_cassi else 'a single-pixel camera'}",
        simulated=True,
        headlines={
            "PSNR with calibration": f"{page.scores['tuned'][0]:.1f} dB",
            "PSNR without": f"{page.scores['uncalibrated'][0]:.1f} dB",
            "calibration exposures": str(fit.frames),
            "error on frames kept out of the fit": f"{fit.held_out_error:.1%}",
        },
        sections=sections,
        facts={
            "bench.toml": "The simulated bench. Every other command takes it.",
            "calibration.h5": "From 'labapp calibrate'. Its own report is calibration.html.",
            "design/": "From 'labapp design --calibration calibration.h5', with its own report.html.",
            "run.h5": "From 'labapp capture --apertures design'.",
            "decoder.safetensors": "From 'labapp finetune run.h5 --decoder design'. Its own report is decoder.html.",
            "cube.npz, cube.png": "From 'labapp reconstruct run.h5 --decoder decoder.safetensors'.",
            **spectral,
        },
    )


def _capture(run: Run, is_cassi: bool) -> list[Picture]:
    if is_cassi:
        snapshot = run.pattern_readings()[0]
        level = np.quantile(snapshot, 0.999)
        rows, columns = (np.flatnonzero((snapshot > 0.1 * level).sum(axis=axis) > 3) for axis in (1, 0))
        row, column = (int(np.median(lit)) for lit in (rows, columns))
        close_up = snapshot[max(row - 32, 0) : row + 32, max(column - 32, 0) : column + 32]
        shown = picture("The first aperture", run.patterns(slice(0, 1))[0].astype(float))
        return [
            shown,
            picture("Its snapshot, as the camera sees it", snapshot / level),
            picture("A close-up", close_up / close_up.max()),
        ]
    readings = new_axes("Aperture", "Reading (V)")
    readings.plot(run.aperture_readings(), ".", markersize=1.5)
    numbers = (run.aperture_count // 20, run.aperture_count * 2 // 7)
    shown_apertures = [picture(f"Aperture {n}", run.apertures(slice(n, n + 1))[0]) for n in numbers]
    return [*shown_apertures, plot("The photodiode's readings", readings)]


def _spectra(comparison: Comparison) -> list[Picture]:
    draw_regions(axes := new_axes(), comparison, next(iter(comparison.cubes)))
    axes.set_position((0.02, 0.02, 0.96, 0.88))
    pictures = [plot("The regions", axes)]
    for region in comparison.regions:
        draw_spectra(axes := new_axes("Wavelength (nm)", "Reflectance"), comparison, region)
        axes.set_title("")
        pictures.append(plot(f"{region.name}: spectral angle {region.sam_rad:.3f} rad", axes))
    return pictures
