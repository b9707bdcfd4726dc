"""The summary of a fit's quality that the command, the GUI and scripts all show."""

from calibration.fitting.cassi import CassiFit
from calibration.fitting.motion import Agreement
from calibration.fitting.spc import SpcFit

_MAX_GOOD_MODEL_ERROR = 0.03


def is_good_fit(fit: CassiFit | SpcFit) -> bool:
    """Return whether the held-out error is close to the noise."""
    return Agreement(fit.held_out_error, fit.noise_error).model_error <= _MAX_GOOD_MODEL_ERROR


def format_verdict(fit: CassiFit | SpcFit) -> str:
    """Return the held-out error in words, with any ghost and field stop that the model includes."""
    is_good = is_good_fit(fit)
    sentences = [
        f"{'Good' if is_good else 'Usable'}: the held-out error is {fit.held_out_error:.1%}, "
        f"where noise alone gives {fit.noise_error:.1%}."
    ]
    if not is_good:
        sentences.append("Stray reflections, an unsteady lamp or poor focus would explain the rest.")
    if isinstance(fit, CassiFit):
        if (ghost := fit.model.stray.ghost) is not None:
            sentences.append(f"A ghost with {ghost.total_fraction:.1%} of the light is removed from every frame.")
        if unlit_fraction := 1 - fit.model.is_illuminated.mean():
            sentences.append(f"A field stop leaves {unlit_fraction:.1%} of the cells unlit, and they are not measured.")
    return " ".join(sentences)
