"""Snapshots with a measured mask or mask cube, as other labs publish them, as a problem for a decoder."""

import math
from typing import TYPE_CHECKING

import numpy as np

from calibration.model import Array
from calibration.model.imager import Motion
from calibration.photometry import find_pile_up
from calibration.quality.assessment import Assessment
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.mask_cubes import MaskCube, read_mask_cube
from labapp.formats.stacks import read_frames, read_mask
from labapp.formats.wavelengths import MAX_BANDS
from labapp.workflows.reconstruct.problem import MAX_UNUSABLE_FRACTION, Problem, describe_drift

if TYPE_CHECKING:
    from calibration.sensing import MaskCubeCassi

MAX_CUBE_VALUES = 1 << 29
_MAX_MARGIN_TRANSMITTANCE = 0.25
"""Of the masks' mean. The margin that a shifted mask has left holds only stray light."""
_MAX_NEGATIVE_RATIO = 0.7
"""The norm of a snapshot's negative values over that of its positive ones. Noise without light has 1."""


def masked_problem(
    source: Source, mask: Source, step: int | None, bands: int | None, bands_nm: Array | None, find_drift: bool
) -> Problem:
    from calibration.quality.measured_mask import register_mask
    from calibration.sensing import TextbookCassi

    frames, corrections = read_frames(source), []
    if not np.nanmax(frames, initial=0) > 0:
        raise LabappError("The snapshots hold no light. Check that the file is a measurement, and not a dark.")
    if bands_nm is not None and bands not in (None, len(bands_nm)):
        raise LabappError(f"--bands is {bands}, but --wavelengths lists {len(bands_nm)}. Make them agree.")
    if cube := read_mask_cube(mask):
        if step is not None or bands is not None or bands_nm is not None:
            raise LabappError("An exported mask cube knows its bands. Leave out --step, --bands and --wavelengths.")
        operator, bands_nm = _exported_operator(cube, frames.shape), cube.wavelengths_nm
    else:
        bands = bands if bands_nm is None else len(bands_nm)
        operator = _measured_operator(read_mask(mask), frames.shape, step, bands)
        if isinstance(operator, TextbookCassi) and None in (step, bands) and len(operator.offsets) > 1:
            found_step = int((operator.offsets[1] - operator.offsets[0]).sum())
            corrections.append(
                f"Assumed --step {found_step} --bands {len(operator.offsets)}, which fit the sizes of the images."
            )
    is_saturated = np.array([find_pile_up(frame) for frame in np.nan_to_num(frames, posinf=0)])
    frames = np.where(is_saturated | ~np.isfinite(frames), np.nan, frames).astype(np.float32)
    if (unusable := float(np.isnan(frames).mean())) > MAX_UNUSABLE_FRACTION:
        raise LabappError(
            f"{unusable:.0%} of the snapshot is saturated or NaN, above the limit of {MAX_UNUSABLE_FRACTION:.0%}. "
            "Capture with a shorter exposure."
        )
    _require_positive_signal(frames, operator.masks.numpy())
    if is_saturated.any():
        corrections.append(f"Left out {np.count_nonzero(is_saturated):,} saturated pixels ({is_saturated.mean():.1%}).")
    registration = register_mask(operator, frames, find_drift=find_drift)
    drift = registration.drift
    motion = None if drift is None else Motion(np.array([drift.rows, drift.columns]), drift.turn_deg)
    assessment = Assessment(
        registration.tests, (*corrections, *registration.corrections, *describe_drift(motion, "pixels"))
    )
    simulated = bool(cube and cube.simulated)
    return Problem(
        registration.operator,
        frames,
        registration.is_usable,
        None,
        bands_nm,
        "",
        simulated,
        motion,
        is_measured=registration.is_measured,
        assessment=assessment,
    )


def _require_positive_signal(frames: Array, masks: Array) -> None:
    """Reject `frames` that are largely negative, unless the `masks` are signed too."""
    negative_norm, positive_norm = (np.linalg.norm(clip(frames, 0, dtype=float)) for clip in (np.fmin, np.fmax))
    if negative_norm > _MAX_NEGATIVE_RATIO * positive_norm and masks.min() >= -0.5 * masks.max():
        raise LabappError(
            f"The snapshots hold no light: {np.mean(frames < 0):.0%} of their pixels are negative. Check that the file "
            "is a measurement, and that the right dark was subtracted once."
        )


def _exported_operator(cube: MaskCube, shape: tuple[int, ...]) -> MaskCubeCassi:
    from calibration.sensing import MaskCubeCassi

    if shape != (len(cube.masks), *cube.frame_shape):
        raise LabappError(
            f"The mask cube is for {len(cube.masks)} snapshots of {cube.frame_shape[0]}x{cube.frame_shape[1]}, not "
            f"{shape[0]} of {shape[1]}x{shape[2]}. 'labapp export' brings a run to its grid."
        )
    return MaskCubeCassi(cube.masks, cube.offsets, cube.frame_shape)


def _measured_operator(masks: Array, shape: tuple[int, ...], step: int | None, bands: int | None) -> MaskCubeCassi:
    """`masks` holds one mask for each snapshot, or one for each band of a single snapshot."""
    from calibration.sensing import MaskCubeCassi, TextbookCassi

    if not masks.any():
        raise LabappError("The mask passes no light. Check that the file is the mask, and not a dark.")
    masks = masks.reshape(-1, *masks.shape[-2:])
    is_cube = shape[0] == 1 < len(masks) and bands in (None, len(masks))
    if len(masks) != shape[0] and not is_cube:
        raise LabappError(
            f"There are {shape[0]} snapshots and {len(masks)} masks. Give one mask for each snapshot, or one for "
            "each band of a single snapshot."
        )
    if is_cube and masks.shape[1:] == shape[1:]:
        masks = _crop_shifted_masks(masks, step)
    if np.any(np.greater(masks.shape[1:], shape[1:])):
        if is_cube or not (step and bands):
            raise LabappError(
                f"The {masks.shape[1]}x{masks.shape[2]} mask is larger than the {shape[1]}x{shape[2]} snapshot. "
                "Crop it like the snapshot or, for a dual disperser, give one mask with --step and --bands."
            )
        offsets = _offsets(shape[1:], masks.shape[1:], step, bands)
        _check_cube_size(len(offsets) * math.prod(shape))
        windows = [masks[:, top : top + shape[1], left : left + shape[2]] for top, left in offsets]
        return MaskCubeCassi(np.stack(windows, axis=1), np.zeros_like(offsets))
    if not is_cube and masks.shape[1:] == shape[1:] and bands != 1:
        raise LabappError(
            f"The snapshot is no longer than the mask (both are {shape[1]}x{shape[2]}), so its bands cannot be "
            "separated. Give the whole snapshot, which is longer by step * (bands - 1), or one mask for each band."
        )
    offsets = _offsets(shape[1:], masks.shape[1:], step, len(masks) if is_cube else bands)
    _check_cube_size(len(offsets) * masks[0].size)
    return MaskCubeCassi(masks[None], offsets) if is_cube else TextbookCassi(masks, len(offsets), offsets=offsets)


def _check_cube_size(value_count: int) -> None:
    if value_count > MAX_CUBE_VALUES:
        raise LabappError(f"The cube would be past the limit of {MAX_CUBE_VALUES:,} values. Crop mask and snapshots.")


def _offsets(frame: tuple[int, ...], mask: tuple[int, ...], step: int | None, bands: int | None) -> np.ndarray:
    """`(band, 2)`. The bands move along the one axis in which the snapshot and the mask differ."""
    longer = np.abs(np.subtract(frame, mask))
    shapes = f"a {frame[0]}x{frame[1]} snapshot and a {mask[0]}x{mask[1]} mask"
    if longer.min() != 0:
        raise LabappError(f"{shapes.capitalize()} do not belong together: they may differ along one axis only.")
    spread = int(longer.max())
    if bands is None and not step:
        raise LabappError("Say how the bands are spread with --step and --bands, such as --step 2 --bands 28.")
    if bands is None and step:
        bands = spread // abs(step) + 1
    assert bands is not None
    if step is None:
        step = spread // max(bands - 1, 1)
    if not 0 < bands <= MAX_BANDS or abs(step) * (bands - 1) != spread:
        fitting = ", ".join(f"--step {s} --bands {spread // s + 1}" for s in (1, 2, 3, 4) if spread and spread % s == 0)
        raise LabappError(f"{bands} bands at a step of {step} do not fit {shapes}. These do: {fitting or '--step 0'}.")
    shifts = np.arange(bands) * step
    return np.outer(shifts - shifts.min(), longer > 0)


def _crop_shifted_masks(masks: Array, step: int | None) -> Array:
    """Crop a mask cube, as the camera saw it, to each band's own cells. The dark margins show the axis of the shift."""
    if step is None:
        raise LabappError(
            "The masks are as large as the snapshot. Say with --step how far each band is shifted, or give --step 0 "
            "for a dual disperser."
        )
    if step == 0:
        return masks
    if (cropped := _crop_dark_margins(masks, step)) is not None:
        return cropped
    steps = (candidate for size in range(1, 9) for candidate in (size, -size))
    fitting = [candidate for candidate in steps if _crop_dark_margins(masks, candidate) is not None]
    remedy = (
        f"Use --step {fitting[-1]}." if fitting else "For a dual disperser, whose image is not shifted, use --step 0."
    )
    raise LabappError(f"The {len(masks)} masks lack the dark margins that a step of {step} would leave. {remedy}")


def _crop_dark_margins(masks: Array, step: int) -> Array | None:
    """Return `masks` cropped along the axis in which `step` leaves only dark cells outside; None if neither."""
    starts = np.arange(len(masks)) * step
    starts -= starts.min()
    for axis in (2, 1):
        profiles = masks.mean(axis=3 - axis)
        length = profiles.shape[1] - starts.max()
        offsets = np.arange(profiles.shape[1]) - starts[:, None]
        is_inside = (offsets >= 0) & (offsets < length)
        if length > 0 and profiles[~is_inside].mean() < _MAX_MARGIN_TRANSMITTANCE * profiles[is_inside].mean():
            return np.stack([mask.compress(keep, axis - 1) for mask, keep in zip(masks, is_inside, strict=True)])
    return None
