"""A CASSI's snapshots and apertures, as fine-tuning takes them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibration.design.cassi import CalibratedSystem
from calibration.sensing import Operator
from calibration.tuning.captures import Capture, Reading
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.collection import Example
from labapp.formats.decoder import TrainedDecoder
from labapp.formats.design_folder import design_filters, read_shutter
from labapp.formats.readings import as_regions, spoken_region
from labapp.formats.run import Run
from labapp.workflows.finetune.inputs import Inputs, checked_reference, name_of
from labapp.workflows.finetune.stopwatch import Stopwatch
from labapp.workflows.predict import shown_apertures
from labapp.workflows.quality import require_passed
from labapp.workflows.reconstruct.calibrated import build_gated_operator
from labapp.workflows.reconstruct.frames import Frames
from labapp.workflows.reconstruct.sources import Optics, refuse

MAX_CUBE_VALUES = 1 << 31
_LEAST_SIDE = 16


def read_captures(inputs: Inputs, watch: Stopwatch) -> list[Capture]:
    optics, sources, captures = inputs.optics, [*inputs.examples, *inputs.snapshots], []
    if not sources:
        unused = {name: getattr(optics, name) for name in ("mask", "step", "bands", "wavelengths")}
        refuse("a calibration alone", **unused)
    for source in watch.each(sources):
        if isinstance(source, Example):
            capture = _with_truth(_capture(replace(optics, apertures=None), source.run), source)
        else:
            capture = _capture(optics, source)
        if len(sources) * np.prod(capture.operator.cube_shape) > MAX_CUBE_VALUES:
            raise LabappError(f"The scenes are past the limit of {MAX_CUBE_VALUES:,} values in all. Give fewer.")
        captures.append(capture)
    return captures


def planned_operator(inputs: Inputs, start: TrainedDecoder, system: CalibratedSystem) -> Operator | None:
    """Of the apertures that were named, or that the decoder was designed with."""
    source, shutter = inputs.planned_apertures(start), inputs.optics.shutter
    if source is None and shutter is not None:
        raise LabappError("A shutter goes with its own apertures. Give them with --apertures.")
    if source is None:
        return None
    apertures, sensing = shown_apertures(source, system.recipe.size), system.sensing
    if not apertures.any():
        raise LabappError("The apertures pass no light. Give those that you will capture with.")
    gates = None if shutter is None else read_shutter(shutter)
    return build_gated_operator(Frames.from_coding(apertures, design_filters(source), gates), sensing)


def _capture(optics: Optics, source: Source | Run) -> Capture:
    try:
        problem = optics.problem(source)
        require_passed(problem.assessment)
    except LabappError as error:
        if isinstance(source, str | os.PathLike | Run) and Path(name := name_of(source)).name not in str(error):
            error.add_note(f"The scene is {name}.")
        raise
    if min(problem.operator.cube_shape[1:]) < _LEAST_SIDE:
        raise LabappError(f"Fine-tuning needs scenes of at least {_LEAST_SIDE} cells each way. Give larger ones.")
    values = np.where(problem.is_usable, problem.values, 0)
    return Capture(problem.operator, values, problem.is_usable, problem.bands_nm, not problem.is_calibrated)


def _with_truth(capture: Capture, example: Example) -> Capture:
    shape, bands_nm = capture.operator.cube_shape, capture.wavelengths_nm
    assert bands_nm is not None
    try:
        as_regions([spoken_region(each.rows, each.columns) for each in example.readings], shape[1:])
    except LabappError as error:
        raise LabappError(f"The readings of {example.run.path} do not fit it. {error}") from error
    readings = (Reading((each.rows, each.columns), each.at_bands(bands_nm)) for each in example.readings)
    known = tuple(each for each in readings if np.isfinite(each.spectrum).sum() > 2 and np.nansum(each.spectrum) > 0)
    return replace(capture, reference=checked_reference(example, shape, bands_nm), readings=known)
