"""Turning a run into a result, as Capture and Inspect both do."""

from itertools import count
from pathlib import Path
from typing import Any

from labapp.gui.calls import Call
from labapp.gui.parts import counted, stem_of
from labapp.gui.session import Session


def decoding(session: Session, run: str, force: bool = False) -> Call:
    """With the session's decoder. A cube goes beside its run, under a name that is free."""
    decoder, calibration = session.memory.decoder, session.calibration and session.calibration.path
    if session.memory.decoders.get(decoder):
        return session.call("classify", run=run, decoder=decoder, calibration=calibration)
    return reconstruction(session, Path(run).parent, source=run, calibration=calibration, force=force or None)


def reconstruction(session: Session, folder: Path, source: str, **optics: Any) -> Call:
    decoder = session.memory.decoder
    stem = f"{stem_of(source)}-{Path(decoder).stem}"
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}.npz" for number in count(1))
    output = next(name for name in names if not name.exists() and not name.with_suffix(".png").exists())
    chosen = None if decoder == "auto" else decoder
    return session.call("reconstruct", source=source, output=output, **optics, decoder=chosen)


def batch_decoding(session: Session, force: bool = False) -> Call:
    """Of all the bench's runs, into a folder for this calibration and decoder, so that finished cubes are skipped."""
    decoder, calibration = session.memory.decoder, session.calibration and session.calibration.path
    name = "-".join(Path(each).stem for each in (calibration, decoder) if each)
    places: dict[str, Any] = {"folder": session.folder / "runs", "output": session.folder / "cubes" / name}
    return session.call("reconstruct_folder", **places, calibration=calibration, decoder=decoder, force=force or None)


def spoken_batch(batch: Any) -> str:
    parts = [f"{counted(len(batch.made), 'new cube')}."]
    if batch.doubtful:
        parts.append(f"{len(batch.doubtful):,} marked as doubtful, such as that of {batch.doubtful[0]}.")
    if batch.errors:
        name, error = next(iter(batch.errors.items()))
        parts.append(f"{counted(len(batch.errors), 'run')} failed, such as {name}: {error}")
    return " ".join(parts)


def warning_of(result: Any) -> str | None:
    """A classification has none."""
    return getattr(result, "doubt", None) or getattr(result, "note", None)


def spoken_result(result: Any) -> str:
    if hasattr(result, "label"):
        return f"Class {result.label}, with a probability of {result.probabilities.max():.1%}"
    file = Path(result.decoder)
    name = file.parent.name if file.stem == "decoder" else file.stem  # A design goes by its folder.
    parts = [f"Decoder {name}", f"{result.seconds:.2f} s", f"residual {result.residual:.1%}"]
    if result.spectral_resolution_nm is not None:
        parts.append(f"resolution {result.spectral_resolution_nm:.0f} nm")
    return "  ·  ".join(["DOUBTFUL"] * bool(result.doubt) + parts)
