"""Which decoder a CASSI problem gets."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from labapp.bench.validation import suggestion
from labapp.errors import LabappError
from labapp.formats.decoder import SHIPPED, TrainedDecoder, decoder_path, read_decoder, read_decoder_header
from labapp.formats.design_folder import DesignFolder
from labapp.formats.output import PathLike
from labapp.workflows.spc.trained import cassi_misfit, recipe_of

if TYPE_CHECKING:
    from calibration.sensing import Operator

DECODERS = ("auto", "tv", SHIPPED, "minimum-norm")
OFF_THE_BENCH = ("doe", "coded-depth")
"""Systems that are designed here, and built elsewhere."""
DecoderChoice = PathLike | TrainedDecoder

# What the shipped decoder was trained on, with the margins within which it was found to hold.
_BANDS = (10, 48)
_SPREAD_CELLS = (10, 84)
_LEAST_SIDE = 16
_MOST_SHOTS = 8
_MAX_AUTO_SHOT_COUNT = 2
"""Up to this, it outperforms TV on validation scenes: see `python -m benchmarks.learned --range`."""
_MOST_TUNINGS = 100
"""A decoder that overwrote the one that it started from names itself."""


def check_choice(decoder: DecoderChoice) -> None:
    if isinstance(decoder, TrainedDecoder):
        return
    path = decoder_path(decoder)
    if decoder not in DECODERS and not (path.exists() or Path(decoder).is_dir()):
        raise LabappError(f"There is no decoder '{decoder}', and no such file. {suggestion(str(decoder), DECODERS)}")


def choose(decoder: DecoderChoice, operator: Operator, smoothing: float) -> tuple[str | TrainedDecoder, str | None]:
    """A classical decoder's name or a trained one, and what to tell the user if that is not the one asked for."""
    if decoder in ("tv", "minimum-norm"):
        return str(decoder), None
    if decoder == "auto":
        is_ahead = smoothing == 1 and operator.measurement_shape[0] <= _MAX_AUTO_SHOT_COUNT
        return shipped() if is_ahead and not beyond_shipped(operator) else "tv", None
    if smoothing != 1:
        raise LabappError("--smoothing goes with --decoder tv alone. Leave out one or the other.")
    if decoder == SHIPPED:
        reason = beyond_shipped(operator)
        return ("tv", f"The learned decoder steps aside for TV: {reason}.") if reason else (shipped(), None)
    trained = read_decoder(decoder)
    if reason := _other_optics(trained, operator) or cassi_misfit(trained, operator):
        raise LabappError(f"{trained.path} cannot decode this: {reason}. Use --decoder learned or tv.")
    return trained, None


def shutter_for(decoder: DecoderChoice) -> Path | None:
    """The design's folder, if this is the decoder of a TMCA or was fine-tuned from one."""
    if not isinstance(decoder, TrainedDecoder) and decoder in DECODERS:
        return None
    path = decoder.path if isinstance(decoder, TrainedDecoder) else decoder_path(decoder)
    for _ in range(_MOST_TUNINGS):
        if path == (folder := DesignFolder(path.parent)).decoder and folder.shutter.exists():
            return folder.path
        origin = read_decoder_header(path).origin
        if origin.made_by != "finetune" or not (path := decoder_path(origin.started_from or SHIPPED)).is_file():
            break
    return None


def _other_optics(trained: TrainedDecoder, operator: Operator) -> str | None:
    from calibration.sensing import Gated

    kind = (recipe := recipe_of(trained)) and recipe.system.kind
    if kind in OFF_THE_BENCH:
        return f"it is for a '{kind}' camera"
    return "it is for a TMCA, and needs --shutter" if kind == "tmca" and not isinstance(operator, Gated) else None


@cache
def shipped() -> TrainedDecoder:
    return read_decoder(SHIPPED)


def beyond_shipped(operator: Operator) -> str | None:
    """In what way this is unlike anything that the shipped decoder has seen, if it is."""
    from calibration.sensing import Cassi

    (bands, *sides), shots = operator.cube_shape, operator.measurement_shape[0]
    spread = float(np.hypot(*operator.dispersion))
    if not isinstance(operator, Cassi):
        return "it knows neither colour-coded apertures nor shutters"
    if not _BANDS[0] <= bands <= _BANDS[1]:
        return f"it knows {_BANDS[0]} to {_BANDS[1]} bands, not {bands}"
    if not _SPREAD_CELLS[0] <= spread <= _SPREAD_CELLS[1]:
        return f"it knows spectra that are {_SPREAD_CELLS[0]} to {_SPREAD_CELLS[1]} cells long, not {spread:.0f}"
    if min(sides) < _LEAST_SIDE:
        return f"it needs at least {_LEAST_SIDE} cells each way"
    return f"it knows up to {_MOST_SHOTS} shots, not {shots}" if shots > _MOST_SHOTS else None
