"""A calibration at a glance: a verdict, and the arrays behind it, for whoever draws them."""

from dataclasses import dataclass

import numpy as np

from calibration.fitting.cassi import CassiFit
from calibration.fitting.spc import SpcFit
from calibration.fitting.verdict import format_verdict, is_good_fit
from calibration.model import Array
from calibration.model.cassi import CassiModel
from calibration.model.summary import blur_cells, dispersion_cells, summarise
from labapp.formats.calibration import Calibration


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: dict[str, tuple[Array, Array]]
    is_scatter: bool = False


@dataclass(frozen=True)
class Overview:
    path: str
    report: str
    is_good: bool
    verdict: str
    facts: dict[str, str]
    pictures: dict[str, dict[str, Array]]
    """For each frame that the fit never saw, its pictures by caption. Values run from 0 to about 1."""
    charts: list[Chart]


def overview(calibration: Calibration) -> Overview:
    fit = calibration.fit
    is_good, verdict = is_good_fit(fit), format_verdict(fit)
    facts, pictures, charts = _cassi(fit) if isinstance(fit, CassiFit) else _spc(fit)
    facts = {"Made": f"{calibration.header.created.astimezone():%Y-%m-%d %H:%M}", "Exposures": f"{fit.frames}"} | facts
    return Overview(str(calibration.path), str(calibration.report_path), is_good, verdict, facts, pictures, charts)


def blur_widths(model: CassiModel, wavelengths_nm: Array) -> Array:
    """`(wavelength, place)`: at the centre, then at the four corners."""
    places = np.array([[0.5, 0.5], [0, 0], [0, 1], [1, 0], [1, 1]]) * np.subtract(model.size, 1)
    return np.array([blur_cells(model.optics, places, nm) for nm in wavelengths_nm])


def spc_charts(fit: SpcFit) -> list[Chart]:
    model, held_out = fit.model, {"": (100 * fit.held_out_predicted, 100 * fit.held_out_measured)}
    charts = [
        Chart("Patterns that the fit never saw", "Predicted (% of white)", "Measured (% of white)", held_out, True),
        Chart("The lamp", "Time (s)", "% from its mean", {"": (fit.lamp_times_s, 100 * (fit.lamp_levels - 1))}),
    ]
    if model.wavelengths_nm is not None:
        charts.append(Chart("The white target", "Wavelength (nm)", "Counts", {"": (model.wavelengths_nm, model.white)}))
    return charts


def _cassi(fit: CassiFit) -> tuple[dict[str, str], dict[str, dict[str, Array]], list[Chart]]:
    model, summary = fit.model, summarise(fit.model)
    facts = {
        "Scale": f"{summary['pixels_per_cell']:.2f} pixels/cell",
        "Rotation": f"{summary['rotation_deg']:.1f}°" + ", mirrored" * summary["mirrored"],
        "Dispersion": f"{summary['dispersion_cells']:.1f} cells",
        "Leakage": f"{summary['leakage']:.2%}",
        "Stuck": f"{summary['stuck_cells']} cells",
    }
    pictures = {
        f"{frame.wavelength_nm:.0f} nm": {
            "Measured": frame.measured,
            "Predicted": frame.predicted,
            "Ten times their difference": 10 * np.abs(frame.measured - frame.predicted),
        }
        for frame in fit.held_out
    }
    nm, along = np.linspace(model.bands_nm[0], model.bands_nm[-1], 61), "Wavelength (nm)"
    widths, response = blur_widths(model, nm), model.response.at(nm)
    blurs = {"centre": (nm, widths[:, 0]), "worst corner": (nm, widths[:, 1:].max(axis=1))}
    charts = [
        Chart("Dispersion", along, "Shift (cells)", {"": (nm, dispersion_cells(model.optics, nm))}),
        Chart("Blur", along, "FWHM (cells)", blurs),
        Chart("Response under the lamp", along, "% of the peak", {"": (nm, 100 * response / response.max())}),
    ]
    return facts, pictures, charts


def _spc(fit: SpcFit) -> tuple[dict[str, str], dict[str, dict[str, Array]], list[Chart]]:
    model = fit.model
    facts = {
        "Leakage": f"{model.leakage:.2%}",
        "Noise": f"{model.noise:.4%} of white",
        "Settling": f"{model.settling.time_constant_ms:.2f} ms",
    }
    return facts, {"": {"The light on each cell": model.field / model.field.max()}}, spc_charts(fit)
