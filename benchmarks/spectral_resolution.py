"""The spectral resolution that a cube states, beside the width of a 10 nm line that is captured on the twin.

The line lies at 550 nm, on a square patch of the colour chart, and the chart's own cube is subtracted.
"""

import numpy as np

import labapp
from benchmarks.benches import on_each, parser
from calibration.quality.resolution import measure_fwhm_nm
from sim_backend import Scene
from sim_backend.scenes import colour_chart

WAVELENGTHS_NM = np.arange(400.0, 701, 2)
LINE = np.exp(-4 * np.log(2) * ((WAVELENGTHS_NM - 550) / 10) ** 2)


def measure(seed, size, scene, directory):
    chart = colour_chart(size)
    reflectance = np.tensordot(chart.band_shares(WAVELENGTHS_NM), chart.reflectance, 1)
    patch = np.zeros(size, bool)
    patch[size[0] // 4 : -size[0] // 4, size[1] // 4 : -size[1] // 4] = True
    figures = {}
    with labapp.simulated_bench("sim-cassi", size, seed) as bench:
        calibration = labapp.calibrate(bench, directory / "calibration.h5", overwrite=True)
        for shot_count in 1, 2, 4, 8:
            cubes = []
            for line in 0 * LINE, LINE:
                bench.simulation.put(Scene(reflectance + line[:, None, None] * patch, WAVELENGTHS_NM))
                run = labapp.capture(bench, f"random:{shot_count}", directory / "run.h5", overwrite=True)
                cubes.append(labapp.reconstruct(run, calibration=calibration, force=True).cube)
            spectrum = (cubes[1].data - cubes[0].data)[:, patch].mean(axis=1)
            figures[f"{shot_count} shots: stated, nm"] = cubes[1].assessment.spectral_resolution_nm
            figures[f"{shot_count} shots: captured line, nm"] = measure_fwhm_nm(cubes[1].wavelengths_nm, spectrum)
    return figures


if __name__ == "__main__":
    options = parser(__doc__)
    options.set_defaults(side=64, seeds=range(1000, 1005))
    on_each(measure, options.parse_args())
