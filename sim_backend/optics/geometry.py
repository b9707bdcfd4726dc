"""Where light from a cell lands: the prism moves it in the DMD's plane, and the lens images that plane."""

import numpy as np

from drivers import UnsupportedError
from sim_backend.optics import Array, Size
from sim_backend.settings import SimulationSettings

# Sellmeier coefficients (B, and C in square micrometres) from Schott's catalogue.
_GLASSES = {
    "N-BK7": ((1.03961212, 0.231792344, 1.01046945), (0.00600069867, 0.0200179144, 103.560653)),
    "F2": ((1.34533359, 0.209073176, 0.937357162), (0.00997743871, 0.0470450767, 111.886764)),
    "N-SF11": ((1.73759695, 0.313747346, 1.89878101), (0.013188707, 0.0623068142, 155.23629)),
}
_PAPER_CAMERA_SHAPE = (1038, 1388)


def _turn(angle_deg: float) -> Array:
    cosine, sine = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return np.array([[cosine, -sine], [sine, cosine]])


def _chosen(override: float | None, drawn: float) -> float:
    return drawn if override is None else override


class Prism:
    """Moves light to `(1 + colour) * position + shift * along`, in cells from the aperture's centre."""

    def __init__(self, settings: SimulationSettings, size: Size, *, is_present: bool) -> None:
        random = settings.random("prism")
        self._sellmeier = np.array(list(_GLASSES.values())[random.integers(len(_GLASSES))])
        self._span_cells = _chosen(settings.dispersion_cells, random.uniform(27, 33)) * is_present
        drawn_deg = random.choice([random.uniform(0, 360), 180 * random.integers(2) + random.normal(0, 1.5)])
        self._direction = _turn(_chosen(settings.dispersion_deg, float(drawn_deg))) @ [0.0, 1.0]
        self._half_diagonal = np.hypot(*size) / 2
        self._smile = random.uniform(0.004, 0.012)
        self._anamorphosis = random.uniform(-0.006, 0.006)
        self._lateral_colour = random.uniform(-0.25, 0.25) / self._half_diagonal

    def shift_cells(self, wavelengths_nm: Array) -> Array:
        """Zero halfway between where 400 and 700 nm land, and rising with wavelength."""
        squared_um = (np.append(wavelengths_nm, [400, 700])[:, None] / 1000) ** 2
        strengths, resonances = self._sellmeier
        index = np.sqrt(1 + (strengths * squared_um / (squared_um - resonances)).sum(axis=1))
        return self._span_cells * (index[:-2] - index[-2:].mean()) / (index[-1] - index[-2])

    def along(self, positions: Array) -> Array:
        """The direction of dispersion. Skew rays bend more, which curves a slit into a smile."""
        field = positions / self._half_diagonal
        across = field @ (_turn(90) @ self._direction)
        return (1 + self._smile * across**2 + self._anamorphosis * (field @ self._direction))[
            ..., None
        ] * self._direction

    def colour(self, wavelengths_nm: Array) -> Array:
        """The change of magnification with wavelength, with an achromat's secondary spectrum."""
        blueness = (550 / wavelengths_nm) ** 2 - 1
        return self._lateral_colour * (blueness - 0.3 * blueness**2)

    def disperse(self, positions: Array, wavelength_nm: float) -> Array:
        wavelength = np.array([wavelength_nm])
        return positions * (1 + self.colour(wavelength)) + self.shift_cells(wavelength) * self.along(positions)


class Lens:
    """Maps camera pixels to the DMD's plane, in cells from the aperture's centre."""

    def __init__(self, settings: SimulationSettings, size: Size, prism: Prism) -> None:
        random = settings.random("lens")
        mounted_deg = 90 * random.integers(4) + random.normal(0, 1.5)
        rotation_deg = _chosen(settings.rotation_deg, mounted_deg + random.choice([0, 45, random.uniform(0, 90)]))
        mirrored = _chosen(settings.mirrored, random.random() < 0.5)
        self._orientation = _turn(rotation_deg) @ np.diag([1, -1 if mirrored else 1])

        side = 4 * round(0.6 * (max(size) + 44))
        self.camera_shape = settings.camera_shape or (
            min(side, _PAPER_CAMERA_SHAPE[0]),
            min(side, _PAPER_CAMERA_SHAPE[1]),
        )
        corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * np.array(size) / 2
        lit = np.concatenate([prism.disperse(corners, wavelength_nm) for wavelength_nm in (388, 720)])
        half_extent = 1.03 * np.abs(lit @ self._orientation.T).max(axis=0) + 5
        largest = min(2.5, (np.array(self.camera_shape) / 2 / half_extent).min())
        if largest < 1 and settings.pixels_per_cell is None:
            raise UnsupportedError(
                f"An aperture of {size[0]}x{size[1]} cells does not fit the simulated camera. "
                "Choose a smaller aperture, or a larger camera_shape under [simulation]."
            )
        self.pixels_per_cell = _chosen(settings.pixels_per_cell, 1 + (largest - 1) * random.random() ** 0.6)
        slack_px = np.maximum(np.array(self.camera_shape) / 2 - self.pixels_per_cell * half_extent, 0)
        self._centre_px = (np.array(self.camera_shape) - 1) / 2 + random.uniform(-0.6, 0.6, 2) * slack_px
        self._radius_cells = np.hypot(*lit.T).max()
        self._tilt = random.normal(0, 0.006, 2)
        self._distortion = random.uniform(-0.012, 0.012)
        self._axis = random.normal(0, 0.08, 2)
        self._knock_cells = np.zeros(2)
        self._knock_deg = 0.0

    def knock(self, shift_cells: Array, turn_deg: float) -> None:
        self._knock_cells = self._knock_cells + shift_cells
        self._knock_deg += turn_deg

    def pixel_axes(self) -> Array:
        """`(2, 2)`: one pixel's two edges, in cells."""
        return self._orientation / self.pixels_per_cell

    def to_cells(self, pixels: Array) -> Array:
        field = (pixels - self._centre_px) @ self.pixel_axes() / self._radius_cells
        field = field / (1 + field @ self._tilt)[..., None]
        off_axis = field - self._axis
        # The distortion levels off far outside the image, where a cubic would fold the sensor's corners back into it.
        squared = np.minimum((off_axis**2).sum(axis=-1, keepdims=True), 3)
        positions = (field + self._distortion * squared * off_axis) * self._radius_cells
        return (positions - self._knock_cells) @ _turn(self._knock_deg)

    def to_pixels(self, positions: Array) -> Array:
        pixels = np.broadcast_to(self._centre_px, positions.shape)
        for _ in range(12):
            pixels = pixels + (positions - self.to_cells(pixels)) @ np.linalg.inv(self.pixel_axes())
        return pixels

    def vignetting(self, positions: Array, strength: float) -> Array:
        squared = ((positions / self._radius_cells - self._axis) ** 2).sum(axis=-1)
        return 1 / (1 + strength / 2 * squared) ** 2
