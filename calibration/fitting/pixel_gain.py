"""What the smooth model misses in each frame, and the part of that which stays with the camera's pixels.

The prism shifts the cells over the pixels, so across the sweep's lines the gains of the two can be told apart.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from calibration.fitting.darks import is_usable, signal
from calibration.fitting.denoise import denoised, relative_change
from calibration.fitting.estimate import Estimate
from calibration.fitting.sweep import Exposure, Roles
from calibration.model import Array, Mask
from calibration.parallel import in_threads

_DEAD_GAIN = 0.4


@dataclass
class Miss:
    """A frame's direct light as predicted, by how much the measured is above it, and each pixel's weight.

    They list the pixels `in_field` alone, since whole frames would be most of the fit's memory.
    """

    predicted: Array
    residual: Array
    weight: Array
    in_field: Mask


def as_frame(values: Array, in_field: Mask, elsewhere: float = 0) -> Array:
    frame = np.full(in_field.shape, elsewhere, np.float32)
    frame[in_field] = values
    return frame


def find_misses(estimate: Estimate, roles: Roles) -> dict[Exposure, Miss]:
    imager, sensor = estimate.imager, estimate.sensor
    in_field = np.zeros(imager.camera_shape, np.bool_)
    in_field[tuple(imager.lit_pixels.astype(np.intp).T)] = True

    def miss(frame: tuple[Exposure, Array]) -> Miss:
        exposure, image = frame
        predicted, usable = image[in_field], is_usable(sensor, exposure)[in_field]
        # On an edge, the smallest error in the optics outweighs the noise; in the dark, any error in stray light does.
        rise = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[in_field]
        is_bright = predicted > 0.2 * estimate.counts[exposure]
        weight = (usable & is_bright) / (sensor.variance(predicted) + (0.01 * rise) ** 2)
        measured = imager.corrected(signal(sensor, exposure))[in_field]
        return Miss(predicted, usable * (measured - predicted), weight, in_field)

    misses: dict[Exposure, Miss] = {}
    for line, exposures in roles.fitted.items():
        lit = np.array([estimate.counts[each] * imager.cells.transmittance(each.pattern) for each in exposures])
        frames = zip(exposures, imager.direct_light(lit, estimate.rays(line)), strict=True)
        misses.update(zip(exposures, in_threads(miss, frames), strict=True))
    return misses


def update_pixels(estimate: Estimate, misses: dict[Exposure, Miss]) -> Estimate:
    """Also takes what the new gains explain out of `misses`."""
    sensor, in_field = estimate.sensor, next(iter(misses.values())).in_field
    change, information = relative_change((miss.predicted, miss.residual, miss.weight) for miss in misses.values())
    noisy_gain = sensor.pixel_gain * (1 + as_frame(change, in_field))
    pixel_gain = 1 + denoised(noisy_gain - 1, as_frame(information, in_field, elsewhere=1))
    is_bad = sensor.is_bad | (pixel_gain < _DEAD_GAIN)
    pixel_gain = np.where(is_bad, 1, pixel_gain)
    is_sound, rescaling = ~is_bad[in_field], (sensor.pixel_gain / pixel_gain)[in_field]
    for miss in misses.values():
        miss.residual = is_sound * ((miss.predicted + miss.residual) * rescaling - miss.predicted)
    return replace(estimate, sensor=replace(sensor, pixel_gain=pixel_gain, is_bad=is_bad))
