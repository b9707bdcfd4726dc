"""The decoder file: a network's weights, how to build it, and where it came from."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from labapp.bench.fingerprint import Fingerprint
from labapp.bench.validation import suggestion, validated
from labapp.errors import LabappError
from labapp.formats.output import PathLike
from labapp.formats.weights import SUFFIX, read_header, read_tensors, write_weights

if TYPE_CHECKING:
    from torch import Tensor, nn

    from calibration.networks.interface import Decoder
    from calibration.truth.ghost import Ghost

FORMAT, FORMAT_VERSION = "labapp-decoder", 1
SHIPPED = "learned"
FILE_NAME = f"decoder{SUFFIX}"
"""In a design's folder."""
_MOST_GRID_CHANGE = 8


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True)

    made_by: str
    """`design` or `finetune`."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    recipe: str = ""
    credit: str = ""
    steps: int = 0
    started_from: str | None = None
    calibration: str | None = None
    apertures: str | None = None
    runs: tuple[str, ...] = ()
    data: dict[str, str] = {}
    """The name of each file that it was trained on, and a digest of its values."""
    simulated: bool = True
    """Whether its measurements were."""
    scores: dict[str, float] = {}


class StoredGhost(BaseModel):
    """A ghost that fine-tuning found in the bench's snapshots."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    frame_shape: tuple[int, int]
    shape: tuple[float, ...] = Field(min_length=7, max_length=7)
    shares: tuple[float, ...] = Field(min_length=6, max_length=6)
    bench: Fingerprint | None = None
    """None for a bench that other software drives."""

    @classmethod
    def of(cls, ghost: Ghost, frame_shape: tuple[int, ...], bench: Fingerprint | None = None) -> Self:
        return cls.model_validate(
            {"frame_shape": frame_shape, "shape": list(ghost.shape), "shares": list(ghost.shares), "bench": bench}
        )

    def is_of(self, bench: Fingerprint | None, frame_shape: tuple[int, ...]) -> bool:
        # A new calibration of the same bench may lay its grid a few cells wider or narrower.
        if np.abs(np.subtract(frame_shape, self.frame_shape)).max() > _MOST_GRID_CHANGE:
            return False
        return not (self.bench and bench and self.bench.differences(bench, ("dmd", "camera")))

    def as_ghost(self) -> Ghost:
        from calibration.truth.ghost import Ghost

        return Ghost(np.array(self.shape), np.array(self.shares))

    def removed_from(
        self, frames: NDArray[Any], is_usable: NDArray[np.bool_], bench: Fingerprint | None, decoder: Path
    ) -> NDArray[Any]:
        if not self.is_of(bench, frames.shape[1:]):
            raise LabappError(f"{decoder} was fine-tuned to the ghost of another bench. Use --decoder learned.")
        return self.as_ghost().removed_from_all(frames, is_usable)


class DecoderHeader(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: str
    settings: dict[str, JsonValue] = {}
    origin: Origin
    ghost: StoredGhost | None = None


@dataclass(frozen=True)
class TrainedDecoder:
    path: Path
    header: DecoderHeader
    network: Decoder

    @property
    def is_shipped(self) -> bool:
        return self.path == decoder_path(SHIPPED)

    @property
    def name(self) -> str:
        return SHIPPED if self.is_shipped else str(self.path)


def decoder_path(source: PathLike) -> Path:
    """`source` is `learned` for the shipped decoder, a file, or a design's folder."""
    if not isinstance(source, str | os.PathLike):
        raise LabappError(
            f"decoder must be a name, a path or the result of labapp.read_decoder, not a {type(source).__name__}. "
            "To use your own torch module, train it with labapp.design(..., module=module), and pass "
            "labapp.read_decoder(output, module)."
        )
    if source == SHIPPED:
        return Path(str(files("labapp.recipes") / f"cassi-decoder{SUFFIX}"))
    return Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)


def read_decoder_header(source: PathLike) -> DecoderHeader:
    try:
        return DecoderHeader.model_validate_json(read_header(decoder_path(source), FORMAT, FORMAT_VERSION))
    except ValidationError as error:
        raise LabappError(f"{source} is damaged. Copy it again from where it was made.") from error


def read_decoder(source: PathLike | TrainedDecoder, module: nn.Module | None = None) -> TrainedDecoder:
    """A decoder that is a user's own module needs that `module` again, since a file never names code to run."""
    if isinstance(source, TrainedDecoder):
        return source
    path, header = decoder_path(source), read_decoder_header(source)
    from calibration.networks.catalog import OWN, as_decoder

    if module is None and header.kind == OWN:
        raise LabappError(f"{path} holds the weights of your own module. Load it with read_decoder(path, module).")
    tensors = read_tensors(path)
    if module is None and path != decoder_path(SHIPPED):  # The check costs half a second.
        _require_weights_for(header, tensors, path)
    network = build_decoder(header.kind, header.settings) if module is None else as_decoder(module)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise LabappError(f"The weights in {path} do not fit the network. Give the one that was trained.") from error
    if not all(each.isfinite().all() for each in tensors.values()):
        raise LabappError(f"{path} is damaged: some weights are not numbers. Copy it again from where it was made.")
    return TrainedDecoder(path.absolute(), header, network.eval())


def _require_weights_for(header: DecoderHeader, tensors: dict[str, Tensor], path: Path) -> None:
    """A few bytes of a header can ask for a network that fills the memory, so it is first built without any."""
    import torch

    with torch.device("meta"):
        wanted = build_decoder(header.kind, header.settings).state_dict()
    if any(name not in tensors or tensors[name].shape != each.shape for name, each in wanted.items()):
        raise LabappError(f"{path} is damaged: its weights do not fit. Copy it again from where it was made.")


def build_decoder(kind: str, settings: dict[str, Any], **known: Any) -> Decoder:
    """A fresh one. Of `known` it takes those that its kind needs."""
    from calibration.networks.catalog import DECODERS

    if kind not in DECODERS:
        raise LabappError(f"There is no decoder of the kind '{kind}'. {suggestion(kind, DECODERS)}")
    table = DECODERS[kind].Settings
    needed = {name: value for name, value in known.items() if name in table.model_fields}
    return DECODERS[kind](validated(table, settings | needed, "decoder"))


def write_decoder(
    network: Decoder, origin: Origin, path: PathLike, overwrite: bool = False, ghost: StoredGhost | None = None
) -> None:
    from calibration.networks.catalog import kind_of

    header = DecoderHeader(
        kind=kind_of(network), settings=network.settings.model_dump(mode="json"), origin=origin, ghost=ghost
    )
    tensors = network.as_saved(network.state_dict())
    write_weights(path, FORMAT, FORMAT_VERSION, header.model_dump_json(), tensors, overwrite)
