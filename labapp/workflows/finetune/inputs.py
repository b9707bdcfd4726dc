"""What the user gave fine-tuning to learn from."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from calibration.model import Array
from labapp.errors import LabappError
from labapp.formats.arrays import Source, split_source
from labapp.formats.collection import Example, is_collection, read_examples
from labapp.formats.datasets import digest
from labapp.formats.decoder import Origin, TrainedDecoder
from labapp.formats.design_folder import as_design
from labapp.formats.hdf5 import RUN, format_of
from labapp.formats.output import PathLike
from labapp.formats.run import Run
from labapp.formats.variables import convert_to_array
from labapp.workflows.reconstruct.sources import Optics

MAX_SCENES = 1000


@dataclass(frozen=True)
class Inputs:
    examples: list[Example]
    snapshots: list[Source]
    """Plain frames, one scene each."""
    optics: Optics
    data: PathLike | None
    seed: int
    digests: dict[str, str] = field(default_factory=dict)
    """Of `data`, which the plan reads."""

    @property
    def simulated(self) -> bool:
        return not self.snapshots and all(each.run.simulated for each in self.examples)

    @property
    def system(self) -> str:
        systems = {each.run.fingerprint.system for each in self.examples}
        if self.optics.calibration is not None:
            systems.add(self.optics.calibration.header.system)
        if len(systems) > 1:
            raise LabappError(
                "The inputs mix a CASSI and a single-pixel camera. Give one bench's runs and calibration."
            )
        return next(iter(systems), "cassi")

    def planned_apertures(self, start: TrainedDecoder) -> Source | None:
        """Those that were named, or else those of the design that the shutter or the decoder belongs to."""
        if self.optics.apertures is not None:
            return self.optics.apertures
        if as_design(self.optics.shutter):
            return self.optics.shutter
        is_designed = start.header.origin.made_by == "design" and not start.is_shipped
        return start.path.parent if is_designed and as_design(start.path.parent) else None

    def identity(self) -> dict[str, object]:
        """What has to be the same for an interrupted training to go on."""
        optics = self.optics
        wavelengths = None if optics.wavelengths is None else np.asarray(optics.wavelengths).astype(str).tolist()
        return {
            "runs": self._names(),
            "calibration": optics.calibration and optics.calibration.header.created.isoformat(),
            "apertures": [
                name_of(each) for each in (optics.apertures, optics.mask, optics.shutter) if each is not None
            ],
            "bands": [optics.step, optics.bands, wavelengths],
            "data": sorted(self.digests.values()),
            "seed": self.seed,
        }

    def origin(self, start: TrainedDecoder, steps: int, scores: dict[str, float]) -> Origin:
        earlier, optics = start.header.origin, self.optics
        named = optics.apertures if self.snapshots or not self.examples else None  # Runs bring their own.
        shown = named if optics.mask is None else optics.mask
        of_runs = sorted({name for each in self.examples for name in each.run.header.source_files})
        return Origin(
            made_by="finetune",
            recipe=earlier.recipe,
            credit=earlier.credit,
            steps=steps,
            started_from=start.name,
            calibration=str(optics.calibration.path) if optics.calibration else None,
            apertures=name_of(shown) if shown is not None else ", ".join(of_runs) or None,
            runs=self._names(),
            data=earlier.data | self.digests,
            simulated=self.simulated,
            scores=scores,
        )

    def _names(self) -> tuple[str, ...]:
        return tuple(map(name_of, [*(each.run for each in self.examples), *self.snapshots]))


def read_inputs(
    runs: Iterable[Source | Run] | PathLike | Run, optics: Optics, data: PathLike | None, seed: int
) -> Inputs:
    sources = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)
    ours = [each for each in sources if _holds_runs(each)]
    examples = read_examples(ours) if ours else []  # type: ignore[arg-type]
    snapshots = [each for each in sources if not isinstance(each, Run) and not _holds_runs(each)]
    if not sources and optics.calibration is None:
        raise LabappError("There is nothing to tune to. Give --calibration, or snapshots with their --mask.")
    if snapshots and optics.apertures is None and optics.mask is None:
        raise LabappError(
            f"{name_of(snapshots[0])} is no run or collection. If it holds plain frames, give --apertures or --mask."
        )
    if len(examples) + len(snapshots) > MAX_SCENES:
        raise LabappError(f"That is past the limit of {MAX_SCENES:,} scenes. Give fewer.")
    return Inputs(examples, snapshots, optics, data, seed)


def checked_reference(example: Example, shape: tuple[int, ...], bands_nm: Array | None) -> Array | None:
    """Its values, if it has one. `shape` and `bands_nm` are those of what the decoder makes of its run."""
    if (reference := example.reference) is None:
        return None
    own_nm, name = reference.wavelengths_nm, f"The reference of {example.run.path}"
    if reference.data.shape != shape or not (bands_nm is None or own_nm is None or np.allclose(own_nm, bands_nm)):
        raise LabappError(f"{name} has another size or other bands. Give the calibration that it was made with.")
    if not (np.isfinite(reference.data).all() and reference.data.max() > 0):
        raise LabappError(f"{name} is dark or holds NaN. Delete that scene's folder, and collect it again.")
    return reference.data


def name_of(source: Source | Run) -> str:
    if not isinstance(source, str | os.PathLike | Run):
        return f"an array with the digest {digest(convert_to_array(source))}"
    return str((source.path if isinstance(source, Run) else Path(source)).absolute())


def _holds_runs(source: Source | Run) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Run)
    split_source(source)  # A mistyped run would otherwise be taken for plain frames.
    if not Path(source).is_dir():
        return format_of(source) is not None
    return is_collection(Path(source)) or any(format_of(each) == RUN for each in Path(source).iterdir())
