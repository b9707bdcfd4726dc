"""The smooth part of the model: for each pixel and wavelength, which point of the aperture it sees, and how."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from calibration.model import Array, Size, spot
from calibration.parallel import in_threads

FIELD_DEGREE = 5
FIELD_POWERS = np.array([(down, total - down) for total in range(FIELD_DEGREE + 1) for down in range(total + 1)])
SPECTRAL_TERMS = 5

POSITION = slice(0, 2)
LOG_SIGMA = 2
LOG_GAIN = 3
SHAPE = slice(4, None)
QUANTITIES = 4 + len(spot.SHAPES)

_CHUNK_PIXELS = 8192


@dataclass(frozen=True)
class Optics:
    """Position (in cells), blur, gain and spot shape are each a polynomial in the field times one in wavelength."""

    to_field: Array
    """`(2, 3)`: the affine map from pixels to coordinates that run from -1 to 1 over all that the aperture lights."""
    range_nm: Array
    """Beyond these two wavelengths the polynomials are not trusted: positions go on as Cauchy's law has it."""
    coefficients: Array
    """`(quantity, field term, spectral term)`."""

    def field_terms(self, pixels: Array) -> Array:
        """`(term, point)` at `pixels` `(point, 2)`."""
        field = np.clip(self.to_field[:, :2] @ pixels.T + self.to_field[:, 2:], -1.5, 1.5).astype(np.float32)
        by_degree = legvander(field, FIELD_DEGREE).transpose(2, 0, 1)
        return by_degree[FIELD_POWERS[:, 0], 0] * by_degree[FIELD_POWERS[:, 1], 1]

    def spectral_terms(self, wavelength_nm: float) -> Array:
        """`(quantity, term)`."""
        return _spectral_terms(float(wavelength_nm), float(self.range_nm[0]), float(self.range_nm[1]))

    def at_wavelength(self, wavelength_nm: float) -> Array:
        """`(quantity, field term)`."""
        return np.einsum("qfs,qs->qf", self.coefficients, self.spectral_terms(wavelength_nm))

    def cells(self, pixels: Array, wavelength_nm: float) -> Array:
        """The points of the aperture, `(point, 2)`, that `pixels` see at this wavelength."""
        return (self.at_wavelength(wavelength_nm)[POSITION] @ self.field_terms(pixels)).T

    def pixels(self, cells: Array, wavelength_nm: float) -> Array:
        """Where the light of `cells` `(point, 2)` lands."""
        if len(cells) > _CHUNK_PIXELS:  # The terms of a whole aperture would not stay in the processor's cache.
            parts = np.array_split(cells, len(cells) // _CHUNK_PIXELS + 1)
            return np.concatenate([self.pixels(part, wavelength_nm) for part in parts])
        pixels = np.broadcast_to(self.centre_px, cells.shape)
        to_pixels = np.linalg.inv(self.pixel_axes)
        for _ in range(20):
            miss = cells - self.cells(pixels, wavelength_nm)
            pixels = pixels + miss @ to_pixels
            if np.abs(miss).max() < 2e-3:
                break
        return pixels

    def gain_at(self, pixels: Array, wavelength_nm: float) -> Array:
        """`(point,)`: the vignetting."""
        polynomial = self.at_wavelength(wavelength_nm).astype(np.float32)
        parts = np.array_split(pixels, len(pixels) // _CHUNK_PIXELS + 1)
        return np.concatenate([gain(polynomial @ self.field_terms(part)) for part in parts])

    def shifts(self, wavelengths_nm: Array) -> Array:
        """`(wavelength, 2)`: how far, in cells, the prism moves light that lands mid-field. The zero is arbitrary."""
        middle = self.field_terms(self.centre_px[None])[:, 0]
        return -np.array([self.at_wavelength(nm)[POSITION] @ middle for nm in wavelengths_nm])

    @cached_property
    def centre_px(self) -> Array:
        return -np.linalg.solve(self.to_field[:, :2], self.to_field[:, 2])

    @cached_property
    def pixel_axes(self) -> Array:
        """`(2, 2)`: a step of one pixel down, and one across, in cells."""
        steps = 10 * np.eye(2)
        ahead, behind = (self.cells(self.centre_px + step, float(self.range_nm.mean())) for step in (steps, -steps))
        return (ahead - behind) / 20

    @property
    def pixels_per_cell(self) -> float:
        return float(abs(np.linalg.det(self.pixel_axes)) ** -0.5)

    def in_field(self, shape: Size) -> Array:
        """The pixels of a sensor, `(point, 2)`, that the aperture can light."""
        rows, columns = np.indices(shape, np.float32, sparse=True)
        down, across = (
            np.abs(axis[0] * rows + (axis[1] * columns + axis[2])) for axis in self.to_field.astype(np.float32)
        )
        return np.argwhere(np.maximum(down, across) <= 1.02).astype(np.float32)

    def moved(self, shift_cells: Array, turn_deg: float, pivot_px: Array) -> Self:
        """The same optics after their image has shifted along the aperture's axes, and turned about `pivot_px`."""
        cosine, sine = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
        to_cells = self.pixel_axes.T
        back = np.linalg.solve(to_cells, np.array([[cosine, sine], [-sine, cosine]]))
        linear = back @ to_cells
        offset = pivot_px - linear @ pivot_px - back @ shift_cells
        return replace(self, to_field=self.to_field @ np.block([[linear, offset[:, None]], [0, 0, 1]]))

    def render(self, patterns: Array, pixels: Array, wavelengths_nm: Array, weights: Array) -> Array:
        """`(mix, pattern, point)`: the direct light from `spot.padded` patterns. `weights` is `(mix, wavelength)`."""
        polynomials = [self.at_wavelength(nm).astype(np.float32) for nm in wavelengths_nm]
        images = np.zeros((len(weights), len(patterns), len(pixels)), np.float32)

        def render_chunk(start: int) -> None:
            chunk = slice(start, start + _CHUNK_PIXELS)
            field = self.field_terms(pixels[chunk])
            for polynomial, shares in zip(polynomials, weights.T.astype(np.float32), strict=True):
                values = polynomial @ field
                terms = spot.term_images(patterns, values[POSITION], sigma_cells(values))
                image = gain(values) * np.einsum("tn,ptn->pn", spot.term_weights(values[SHAPE]), terms)
                for mix in np.flatnonzero(shares):
                    images[mix, :, chunk] += shares[mix] * image

        in_threads(render_chunk, range(0, len(pixels), _CHUNK_PIXELS))
        return images


def sigma_cells(values: Array) -> Array:
    return np.exp(np.clip(values[LOG_SIGMA], -3.5, float(np.log(spot.MAX_SIGMA_CELLS))))


def gain(values: Array) -> Array:
    return np.exp(np.clip(values[LOG_GAIN], -8, 3))


@lru_cache(4096)
def _spectral_terms(wavelength_nm: float, shortest_nm: float, longest_nm: float) -> Array:
    trusted_nm = min(max(wavelength_nm, shortest_nm), longest_nm)
    across_range = 2 * (trusted_nm - shortest_nm) / (longest_nm - shortest_nm) - 1
    terms = np.tile(legvander(across_range, SPECTRAL_TERMS - 1), (QUANTITIES, 1))
    here, beside = _cauchy_terms(np.array([trusted_nm, trusted_nm + 0.01])) @ _orthogonalising(shortest_nm, longest_nm)
    steps_beyond = (wavelength_nm**-2 - trusted_nm**-2) / ((trusted_nm + 0.01) ** -2 - trusted_nm**-2)
    terms[POSITION] = here + (beside - here) * steps_beyond
    return terms


@lru_cache(8)
def _orthogonalising(shortest_nm: float, longest_nm: float) -> Array:
    """Makes each of Cauchy's terms orthogonal to those before it over the range, with a mean square of one."""
    count = 64
    triangle = np.linalg.qr(_cauchy_terms(np.linspace(shortest_nm, longest_nm, count)), mode="r")
    return np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None]) * np.sqrt(count)


def _cauchy_terms(wavelengths_nm: Array) -> Array:
    """Cauchy's powers, an ultraviolet resonance, and the wavelength itself for the infrared one and for gratings.

    All five follow crown and flint prisms to 0.002 cell in 30, and the first four to 0.03.
    """
    microns = wavelengths_nm / 1000
    resonance = 1 / (microns**2 - 0.06)
    return np.column_stack([microns**0, microns**-2, microns, microns**-4 + 8 * resonance, resonance])
