"""The conventional calibration, for comparison: a frame of every aperture in every band."""

import threading

import numpy as np

from calibration.patterns import as_codes
from labapp.acquisition import start_sweep, white_target
from labapp.acquisition.sweep import MOST_TRIES, Exposer
from labapp.bench import Bench
from labapp.formats.arrays import Source
from labapp.formats.hdf5 import HDF5_SUFFIXES
from labapp.formats.output import PathLike, check_output, check_suffix
from labapp.formats.run import Run, as_run, read_run
from labapp.formats.run_layout import check_loadable
from labapp.formats.stacks import read_apertures
from labapp.progress import OnProgress, reporter
from labapp.workflows.sweep import require_camera_sees_dmd

PURPOSE = "mask scan"


def scan_masks(
    bench: Bench,
    apertures: Source,
    output: PathLike,
    *,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Run:
    """Record the white target through each aperture, at each of the bench file's bands, for `reconstruct(mask=...)`."""
    require_camera_sees_dmd(bench)
    check_suffix(output, HDF5_SUFFIXES, "a mask scan")
    check_output(output, overwrite)
    if run := as_run(apertures):
        apertures = run.patterns()
    codes = as_codes(read_apertures(apertures, bench.config.aperture.size))
    check_loadable((codes.count, len(codes.weights), *codes.size), "This scan's set of patterns")
    patterns = np.concatenate(list(codes.chunks()))
    bands_nm, report = bench.config.bands.wavelengths_nm, reporter("Scanning masks", progress, cancel)
    room = len(bands_nm) * (len(patterns) + MOST_TRIES)
    with (
        white_target(bench, cancel),
        start_sweep(bench, patterns, output, frames=room, darks=2, purpose=PURPOSE, overwrite=overwrite) as recorder,
    ):
        exposer = Exposer(recorder)
        for band, band_nm in enumerate(bands_nm):
            report(band, len(bands_nm))
            line = bench.source.tune(band_nm)
            bench.open_shutter()
            exposer.first_frame(0, line)
            for pattern in range(1, len(patterns)):
                exposer.take_frame(pattern, line)
        exposer.last_dark()
        report(len(bands_nm), len(bands_nm))
    return read_run(output)
