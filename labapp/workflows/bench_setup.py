"""Writing a bench file, and upsetting a simulated bench as a person at the table could."""

from collections.abc import Collection
from pathlib import Path

from labapp.bench import Bench, parse_bench, template_text
from labapp.bench.opening import read_scene
from labapp.bench.validation import validated
from labapp.errors import LabappError
from labapp.formats.output import PathLike, written_aside
from labapp.formats.wavelengths import parse_size


def init(template: str, output: PathLike, *, size: str | None = None, seed: int = 0, overwrite: bool = False) -> Path:
    """Write a commented bench file from a template."""
    text = template_text(template, None if size is None else parse_size(size), seed)
    return write_bench(text, output, overwrite=overwrite)


def write_bench(text: str, output: PathLike, *, overwrite: bool = False) -> Path:
    """Write the text of a bench file as it is, unless it has a mistake."""
    parse_bench(text, output)
    with written_aside(output, overwrite) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return Path(output)


def disturb(
    bench: Bench,
    *,
    scene: str | None = None,
    defocus_cells: float | None = None,
    scene_defocus_cells: float | None = None,
    shift_cells: tuple[float, float] = (0.0, 0.0),
    turn_deg: float = 0.0,
    unplugged: Collection[str] | None = None,
) -> None:
    """Change the scene (a name or a cube file) or the focus, knock the camera, or say which kinds are unplugged.

    It may be called from any thread, also during a run.
    """
    if (simulation := bench.simulation) is None:
        raise LabappError("Only a simulated bench can be disturbed from here. Use your hands on a real one.")
    from sim_backend import SCENES

    if scene is not None:
        simulation.put(scene if scene in SCENES else read_scene(bench.config, scene))
    given = {"defocus_cells": defocus_cells, "scene_defocus_cells": scene_defocus_cells}
    if focus := {name: value for name, value in given.items() if value is not None}:
        wanted = validated(type(simulation.settings), simulation.settings.model_dump() | focus, "simulation")
        simulation.refocus(wanted.defocus_cells, wanted.scene_defocus_cells)
    if any(shift_cells) or turn_deg:
        simulation.knock(shift_cells, turn_deg)
    if unplugged is not None:
        simulation.faults.unplugged = set(unplugged)
