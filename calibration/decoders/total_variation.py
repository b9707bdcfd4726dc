"""Total variation in a spectral subspace, with a weight that follows the noise."""

from collections.abc import Callable

import torch
from torch import Tensor

from calibration.decoders.colour_lines import ColourLineTv
from calibration.decoders.data_term import DataTerm, dot, noise_like, peaks, per_item
from calibration.decoders.problem import per_pixel, usable_data
from calibration.decoders.subspace import measured_basis, smooth_basis
from calibration.errors import DataError
from calibration.sensing.operator import Array, Operator, as_tensor, mix_bands
from calibration.sensing.single_pixel import BandwiseOperator

# TV weights, for a scene whose first coefficient is about 1. All were tuned on the CAVE scenes outside the test set.
_FIRST_STRENGTH = 0.5
_LEAST_STRENGTH = 0.0015
_STRENGTH_PER_NOISE = 1.0
_BANDWISE_STRENGTH = 1.5
_FALLING_SHARE = 0.65
_MOMENTUM = 0.97
# The whitening's floor: one that shows the noise well, then, from this share of the iterations on, one that suits it.
_FIRST_FLOOR = 0.02
_FLOOR_CHOSEN_AT = 0.3
_FLOOR_RANGE = (0.008, 1.0)


def tv(
    operator: Operator,
    measurement: Array,
    weights: Array | None = None,
    noise_std: Array | float | None = None,
    wavelengths_nm: Array | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    iterations: int = 70,
    smoothing: float | Tensor = 1.0,
    device: torch.device | str | None = None,
) -> Tensor:
    """The cube `(..., band, row, column)` in float32, on the measurement's device (the CPU for numpy input).

    `weights` broadcast to the measurement: 0 leaves a pixel out, as NaN does; those above their mean count alike.
    The noise and the model error are estimated from the data; `noise_std`, a number or a map, is a lower bound.
    `progress(done, total)` may raise to cancel. `smoothing` multiplies the TV weight that was chosen.
    The work is done on `device`, by default `default_device()`.
    """
    if iterations < 1 or not smoothing > 0:
        raise DataError(f"The iterations and the smoothing must be positive, not {iterations} and {smoothing}.")
    given = as_tensor(measurement)
    batch, data, weight = usable_data(operator, given, weights, device)
    noise_map = per_pixel(0.0 if noise_std is None else noise_std, "noise_std", given).to(data).reshape(data.shape)
    weight, least_noise = _weigh_by_noise(weight, noise_map)
    # Both scales are taken out before anything is squared, so that counts and watts fit float32 alike.
    peak = peaks(data)
    data = data / per_item(peak, data)
    operator = operator.to(data.device)
    model: Operator
    if isinstance(operator, BandwiseOperator):
        basis, data = measured_basis(data, weight)
        model, weight = operator.with_bands(basis.shape[1]), weight.mean(-1, keepdim=True).expand_as(data)
        weight = weight / weight.max().clamp_min(1e-30)
        # These coefficients are not damped, so most hold little but noise, and their number must not raise the weight.
        smoothing = smoothing * _BANDWISE_STRENGTH / basis.shape[1] ** 0.5
    else:
        basis = smooth_basis(operator.cube_shape[0], operator.measurement_shape[0], wavelengths_nm).to(data)
        # A short solve never gets to the finer spectra, so it need not carry them.
        basis = basis[:, : max(4, iterations**2 // 150)].contiguous()
        model = operator.in_subspace(basis)
    level, lit = _scene_level(model, data, weight)
    term = DataTerm(model, data * lit / per_item(level, data), weight, lit, _FIRST_FLOOR)
    coefficients = _solve(term, least_noise / (peak * level), iterations, smoothing, progress)
    cubes = mix_bands(basis, coefficients * per_item(peak * level, coefficients))
    return cubes.reshape(*batch, *operator.cube_shape).to(given.device)


def _solve(
    term: DataTerm,
    least_noise: Tensor,
    iterations: int,
    smoothing: float | Tensor,
    progress: Callable[[int, int], None] | None,
) -> Tensor:
    """Accelerated proximal gradient steps, while the TV weight falls geometrically to the one that suits the noise."""
    current = ahead = term.data.new_zeros(len(term.data), *term.model.cube_shape)
    prior = ColourLineTv(current)
    for done in range(iterations):
        if progress is not None:
            progress(done, iterations)
        target, noise = term.descend(ahead)
        noise = noise.maximum(least_noise) * term.noise_gain()
        last_strength = smoothing * (_STRENGTH_PER_NOISE * noise).clamp(_LEAST_STRENGTH, _FIRST_STRENGTH)
        fallen = min(1, done / (_FALLING_SHARE * iterations))
        strength = _FIRST_STRENGTH ** (1 - fallen) * last_strength**fallen
        current, ahead = prior.advance(target, current, strength, min(_MOMENTUM, done / (done + 3)))
        if done == round(_FLOOR_CHOSEN_AT * iterations):
            # Whitening trusts the faint parts of the residual as much as the strong ones, which only clean data earn.
            floor = 0.08 * (noise.median() / 0.03) ** 1.5
            term.set_floor(float(floor.clamp(*_FLOOR_RANGE)))
    if progress is not None:
        progress(iterations, iterations)
    return current


def _weigh_by_noise(weight: Tensor, noise_map: Tensor) -> tuple[Tensor, Tensor]:
    """Weights from 0 to 1, and each item's typical noise.

    Shot noise is larger where the scene's gradients are larger too, so only unusually noisy pixels lose weight.
    """
    usable = (weight > 0) & noise_map.isfinite()
    count = usable.flatten(1).sum(1).clamp_min(1)
    weight, noise_map = weight.where(usable, 0), noise_map.where(usable, 0)
    weight = weight / per_item(weight.flatten(1).amax(1).clamp_min(1e-30), weight)
    weight = (weight / per_item(weight.flatten(1).sum(1).clamp_min(1e-30) / count, weight)).clamp_max(1)
    typical = noise_map.flatten(1).sum(1) / count
    limit = 4 * per_item(typical, noise_map)
    return weight.where(noise_map <= limit, weight * (limit / noise_map.clamp_min(1e-30)).square()), typical


def _scene_level(model: Operator, data: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """How bright a grey, textured scene must be to match the data's energy, and the pixels that it lights."""
    power = torch.zeros_like(data[:1])
    for seed in (1, 2):
        grey = data.new_zeros(1, *model.cube_shape)
        grey[:, 0] = 1 + 0.3 * noise_like(model.cube_shape[1:], data, seed)
        power += model(grey).detach().square() / 2
    if not power.any():
        raise DataError("The operator passes no light. Check that the apertures are not all closed.")
    # Rounding does not count as light. A bandwise operator keeps grey out of its other channels, which are lit too.
    lit = (power > 1e-9 * power.mean()) | isinstance(model, BandwiseOperator)
    level = (dot(weight * lit * data, data) / dot(weight, power.expand_as(data))).sqrt()
    return level.where(level > 0, 1), lit
