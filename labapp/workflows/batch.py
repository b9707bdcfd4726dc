"""Reconstructing a folder of runs, so that it can be stopped at any moment and run again."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from natsort import natsorted, ns
from numpy.typing import ArrayLike

from calibration.errors import DataError
from drivers.errors import CancelledError
from labapp.errors import LabappError
from labapp.formats.arrays import Source
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.collection import SNAPSHOTS, is_collection
from labapp.formats.datasets import digest
from labapp.formats.decoder import SHIPPED, TrainedDecoder, decoder_path, read_decoder
from labapp.formats.design_folder import read_shutter
from labapp.formats.hdf5 import HDF5_SUFFIXES, RUN, format_of
from labapp.formats.locks import claim_output
from labapp.formats.output import PathLike, check_not_input, check_output, move_outputs
from labapp.formats.receipt import Receipt, digest_of, read_receipt, receipt_beside
from labapp.formats.run import Run, read_run
from labapp.formats.wavelengths import as_wavelengths
from labapp.progress import OnProgress, reporter
from labapp.workflows.reconstruct import Reconstruction, reconstruct
from labapp.workflows.reconstruct.choice import DECODERS, DecoderChoice, check_choice, shutter_for
from labapp.workflows.sharing import shared_out
from labapp.workflows.training import is_first_process

_SUFFIXES = {"npz": [".npz"], "mat": [".mat"], "tif": [".tif"], "hdr": [".hdr", ".img"]}
"""The files of a cube in each format."""

State = Literal["made", "skipped", "failed", "ignored"]


@dataclass(frozen=True)
class Outcome:
    name: str
    """The file's, within the folder."""
    state: State
    """`skipped` was finished before, and `ignored` is no capture, such as a calibration or its sweep."""
    cube: Path | None = None
    receipt: Receipt | None = None
    error: str | None = None


@dataclass(frozen=True)
class Batch:
    outcomes: tuple[Outcome, ...]

    def names(self, state: State) -> list[str]:
        return [each.name for each in self.outcomes if each.state == state]

    @property
    def errors(self) -> dict[str, str]:
        return {each.name: each.error for each in self.outcomes if each.error}


def reconstruct_folder(
    folder: PathLike,
    output: PathLike,
    *,
    calibration: PathLike | Calibration | None = None,
    mask: PathLike | Run | None = None,
    wavelengths: str | ArrayLike | None = None,
    shutter: Source | None = None,
    decoder: DecoderChoice = "auto",
    smoothing: float = 1.0,
    find_drift: bool = True,
    cube_format: str = "npz",
    force: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Batch:
    """`reconstruct` each run in `folder` and its subfolders into the folder `output`, under the run's own name.

    A cube that is there from the same run, files and settings is skipped. Any other is replaced only with `overwrite`,
    and is otherwise among the result's `errors`, like a run that cannot be reconstructed or, without `force`, fails
    the quality gate.
    """
    folder, output = Path(folder).absolute(), Path(output).absolute()
    if cube_format not in _SUFFIXES:
        raise LabappError(f"Cannot write cubes as '{cube_format}'. Choose from {', '.join(_SUFFIXES)}.")
    if output.is_file() or (output.suffix.lower()[1:] in _SUFFIXES and not output.is_dir()):
        raise LabappError(f"Each run in {folder} gives a cube of its own. Name a folder for them, not {output.name}.")
    if not (names := _hdf5_files(folder)):
        raise LabappError(f"There are no runs in {folder}. If it holds frames, name one cube, such as -o cube.npz.")
    check_choice(decoder)
    check_output(output / f"cube.{cube_format}", overwrite=True)
    if wavelengths is not None and not (isinstance(wavelengths, str) and wavelengths == "channels"):
        wavelengths = as_wavelengths(wavelengths).tolist()
    options: dict[str, Any] = {
        "calibration": None if calibration is None else read_calibration(calibration),
        "mask": mask if mask is None or isinstance(mask, Run) else read_run(mask),
        "wavelengths": wavelengths,
        "shutter": shutter_for(decoder) if shutter is None else shutter,
        "decoder": decoder if decoder in DECODERS else read_decoder(decoder),
        "smoothing": smoothing,
        "find_drift": find_drift,
    }
    gates = None if options["shutter"] is None else digest(read_shutter(options["shutter"]))
    inputs = {name: _identity(value) for name, value in (options | {"shutter": gates}).items()}
    decode = partial(reconstruct, **options, force=force, cancel=cancel)
    first_by_stem = {_stem(name): name for name in reversed(names)}

    def work(name: str) -> Outcome:
        cube = (output / name).with_suffix(f".{cube_format}")
        try:
            if (run := _capture_at(folder / name)) is None:
                return Outcome(name, "ignored")
            if (other := first_by_stem.get(_stem(name), name)) != name:
                raise LabappError(f"{other} would give a cube of the same name. Rename one of them.")
            if not run.complete:
                raise LabappError(
                    "It is unfinished. Finish it with 'labapp capture --resume', or reconstruct it alone."
                )
            wanted = inputs | {"run": _identity(run)}
            if receipt := _finished(cube, wanted, overwrite):
                return Outcome(name, "skipped", cube, receipt)
            return Outcome(name, "made", cube, _make(partial(decode, run), cube, wanted))
        except CancelledError:
            raise
        except (LabappError, DataError, OSError) as error:
            return Outcome(name, "failed", error=str(error))
        except Exception as error:  # A damaged file or a lack of memory can show in any way, and costs this run alone.
            return Outcome(name, "failed", error=f"{type(error).__name__}: {error}. Try it alone.")

    try:
        with claim_output(output) if is_first_process() else nullcontext():
            outcomes = shared_out(work, names, reporter("Runs", progress if is_first_process() else None, cancel))
    except (CancelledError, KeyboardInterrupt) as error:
        error.add_note(f"{output} keeps the finished cubes. Run the same command again to go on.")
        raise
    if all(each.state == "ignored" for each in outcomes):
        raise LabappError(f"No file in {folder} is a capture. Give the folder that 'labapp capture' wrote into.")
    return Batch(tuple(outcomes))


def is_batch(source: str, output: Path, has_optics_of_frames: bool) -> bool:
    """A folder can also be the frames of one cube, and may then hold a calibration or runs besides."""
    if not os.path.isdir(source):  # noqa: PTH112 (pathlib raises for odd names)
        return False
    return not output.suffix or output.is_dir() or (not has_optics_of_frames and bool(_hdf5_files(Path(source))))


def _hdf5_files(folder: Path) -> list[str]:
    """Their names within `folder`, in natural order. Hidden ones are still being written, or are a system's own."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in HDF5_SUFFIXES)
    shown = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return natsorted((path.as_posix() for path in shown if not (folder / path).is_dir()), alg=ns.IGNORECASE)


def _capture_at(path: Path) -> Run | None:
    """A collection also holds the scans that its references were made from, which are no snapshots."""
    if (path.name != SNAPSHOTS and any(map(is_collection, path.parents[:2]))) or format_of(path) != RUN:
        return None
    return run if (run := read_run(path)).header.purpose == "capture" else None


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _identity(value: Any) -> Any:
    """Files count by their contents, so that folders can be moved and copied."""
    if isinstance(value, Run):
        return [digest_of(value.path), value.frames_done]
    if isinstance(value, Calibration | TrainedDecoder):
        # The file may have been replaced or removed since this was read from it.
        created = value.header.created if isinstance(value, Calibration) else value.header.origin.created
        return [digest_of(value.path) if value.path.is_file() else None, created.isoformat()]
    return [value, digest_of(decoder_path(SHIPPED))] if value in ("auto", SHIPPED) else value


def _files(cube: Path) -> list[Path]:
    return [cube.with_suffix(suffix) for suffix in (*_SUFFIXES[cube.suffix[1:]], ".png")]


def _finished(cube: Path, inputs: dict[str, Any], overwrite: bool) -> Receipt | None:
    """The receipt if nothing is left to do, and None if the cube may be made."""
    for path in _files(cube):
        check_not_input(path)
    receipt, present = read_receipt(cube), [path for path in _files(cube) if path.exists()]
    foreign = [path for path in present if receipt is None or receipt.files.get(path.suffix) != digest_of(path)]
    changed = [] if receipt is None else [name for name in inputs if receipt.inputs.get(name) != inputs[name]]
    remedy = "Choose another folder, or pass --overwrite to replace it."
    if foreign and not overwrite:
        raise LabappError(f"{foreign[0]} is not as this batch wrote it. {remedy}")
    if changed and cube in present and not overwrite:
        raise LabappError(f"{cube} was made from other inputs ({', '.join(changed)}). {remedy}")
    return None if foreign or changed or present != _files(cube) else receipt


def _make(decode: Callable[[Path], Reconstruction], cube: Path, inputs: dict[str, Any]) -> Receipt:
    """The receipt takes its place first, so that a kill never leaves a cube that nothing vouches for."""
    cube.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cube.parent) as aside:
        result = decode(made := Path(aside) / cube.name)
        receipt = Receipt(
            inputs=inputs,
            files={path.suffix: digest_of(path) for path in _files(made)},
            decoder=result.decoder,
            residual=result.residual,
            doubt=result.doubt,
            note=result.note,
        )
        receipt.write(receipt_beside(cube), overwrite=True, indent=2)
        move_outputs(_files(made), _files(cube), overwrite=True)
    return receipt
