"""The page that says how far a calibration can be trusted."""

import numpy as np

from calibration.fitting.cassi import CassiFit
from calibration.fitting.spc import SpcFit
from calibration.model.cassi import CassiModel
from calibration.model.summary import dispersion_cells, summarise
from labapp.formats.calibration import Calibration
from labapp.reports.overview import Chart, blur_widths, spc_charts
from labapp.reports.page import Picture, Section, heat_map, new_axes, picture, plot, write_page


def write_calibration_report(calibration: Calibration, overwrite: bool = False) -> None:
    header, fit = calibration.header, calibration.fit
    sections, facts = _cassi(fit) if isinstance(fit, CassiFit) else _spc(fit)
    instruments = header.fingerprint.instruments if header.fingerprint else {}
    write_page(
        calibration.report_path,
        overwrite,
        title=f"Calibration {calibration.path.name}",
        simulated=header.simulated,
        headlines={
            "error on frames kept out of the fit": f"{fit.held_out_error:.2%}",
            "of which their own noise explains": f"{fit.noise_error:.2%}",
            "exposures": str(fit.frames),
        },
        sections=sections,
        facts=facts
        | {f"The {kind}": str(device) for kind, device in instruments.items()}
        | {"Made": f"{header.created:%Y-%m-%d %H:%M} UTC", "From": ", ".join(header.source_files)},
    )


def _cassi(fit: CassiFit) -> tuple[list[Section], dict[str, str]]:
    model, summary = fit.model, summarise(fit.model)
    comparisons = [
        each
        for frame in fit.held_out
        for each in (
            picture(f"Measured at {frame.wavelength_nm:.0f} nm (close-up)", frame.measured),
            picture("Predicted", frame.predicted),
            heat_map("Residual over the sensor, in % of the brightest", 100 * frame.residual, vmin=0),
        )
    ]
    maps = [
        heat_map(
            "Gain of open cells: field stop, uneven light, dust, mirrors stuck off",
            model.cells.opened * model.lamp_field,
            "viridis",
        ),
        heat_map("Light of closed cells, in %: leakage, mirrors stuck on", 100 * model.cells.closed, vmin=0, vmax=5),
        heat_map("Gain of the camera's pixels", model.sensor.pixel_gain, "viridis", vmin=0.95, vmax=1.05),
    ]
    sections = [
        Section(
            "Frames that the fit never saw",
            "An even residual is noise. Patches or edges are the model's error.",
            comparisons,
        ),
        Section("The optics", "Dots mark the wavelengths of the sweep.", _curves(model, fit)),
        Section("Cells and pixels", "What no smooth curve holds.", maps),
    ]
    measured = f"{fit.measured_lines} of {len(fit.settings)} measured by the spectrometer"
    return sections, {
        "Aperture": f"{model.size[0]} x {model.size[1]} cells, at {summary['pixels_per_cell']:.2f} pixels a cell",
        "Orientation": f"turned by {summary['rotation_deg']:.1f} degrees" + ", mirrored" * summary["mirrored"],
        "Bands": f"{len(model.bands_nm)}, from {model.bands_nm[0]:g} to {model.bands_nm[-1]:g} nm",
        "Bands that the prism resolves": ", ".join(f"{nm:g}" for nm in summary["suggested_wavelengths_nm"]) + " nm",
        "Lines": ", ".join(f"{setting.rays.centre_nm:.1f}" for setting in fit.settings) + f" nm ({measured})",
        "Leakage; stray light": f"{summary['leakage']:.2%}; {summary['stray_light']:.1%}",
        "Ghost": f"{summary['ghost']:.1%} of the light" if summary["ghost"] else "none found",
        "Cells behind a field stop": str(summary["unlit_cells"]),
        "Stuck cells; bad pixels": f"{summary['stuck_cells']}; {summary['bad_pixels']}",
        "Noise": f"{np.sqrt(model.sensor.read_variance):.1f} counts in the dark, and a variance of "
        f"{model.sensor.variance_per_count:.2f} for each count",
    }


def _curves(model: CassiModel, fit: CassiFit) -> list[Picture]:
    fine_nm = np.linspace(model.bands_nm[0], model.bands_nm[-1], 31)
    lines_nm = [setting.rays.centre_nm for setting in fit.settings]
    dispersion, landing = new_axes("Wavelength (nm)", "Shift (cells)"), dispersion_cells(model.optics, fine_nm)
    dispersion.plot(fine_nm, landing)
    dispersion.plot(lines_nm, np.interp(lines_nm, fine_nm, landing), "o", color="C0", markersize=4)

    blur = new_axes("Wavelength (nm)", "FWHM (cells)")
    widths = blur_widths(model, fine_nm)
    blur.fill_between(fine_nm, widths[:, 1:].min(axis=1), widths[:, 1:].max(axis=1), alpha=0.25, label="corners")
    blur.plot(fine_nm, widths[:, 0], label="centre")
    blur.set_ylim(bottom=0)

    response = new_axes("Wavelength (nm)", "Share of the peak")
    response.axvspan(fine_nm[0], fine_nm[-1], color="0.93", label="the bands")
    response.plot(
        model.response.wavelengths_nm, model.response.counts_per_ms_nm / model.response.counts_per_ms_nm.max()
    )
    response.set(xlim=(fine_nm[0] - 50, fine_nm[-1] + 100), ylim=(0, 1.25))
    return [
        plot("Dispersion", dispersion),
        plot("Blur of lens and pixel", blur),
        plot("Response under the lamp", response),
    ]


def _spc(fit: SpcFit) -> tuple[list[Section], dict[str, str]]:
    model = fit.model
    pictures = [heat_map("The light on each cell", model.field, "viridis"), *map(_drawn, spc_charts(fit))]
    rows, columns = model.field.shape
    facts = {
        "Aperture": f"{rows} x {columns} cells",
        "Leakage": f"{model.leakage:.2%}",
        "Noise": f"{model.noise:.4%} of white",
    }
    text = "The lamp's drift is taken out of every run by its reference patterns."
    return [Section("The fit", text, pictures)], facts


def _drawn(chart: Chart) -> Picture:
    axes = new_axes(chart.x_label, chart.y_label)
    if chart.is_scatter:
        axes.axline((0, 0), slope=1, color="0.8", linewidth=1)
    for label, (x, y) in chart.lines.items():
        axes.plot(x, y, "." if chart.is_scatter else "-", label=label)
    return plot(chart.title, axes)
