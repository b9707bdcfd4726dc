"""A design's folder. The decoder is written last, so a folder that has it is whole."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from labapp.errors import LabappError
from labapp.formats.arrays import Source, read_array
from labapp.formats.decoder import FILE_NAME
from labapp.formats.export import save_array
from labapp.formats.json_files import JsonFile
from labapp.formats.output import check_not_input, check_output, remove_output, written_aside
from labapp.formats.weights import SUFFIX

Filters = tuple[tuple[float, ...], ...]
"""Wavelengths in nm, then each colour filter's transmission at them; or nothing."""
_ARRAYS = ("apertures", "filters", "shutter", "heights_um", "psfs")


class Dimensions(JsonFile):
    """The physical sizes of a design's element and point spread functions. Each system has its own keys."""

    model_config = ConfigDict(extra="allow")

    format: str = "labapp-dimensions"
    format_version: int = 1


@dataclass(frozen=True)
class DesignFolder:
    path: Path

    @property
    def apertures(self) -> Path:
        return self.path / "apertures.npy"

    @property
    def filters(self) -> Path:
        return self.path / "filters.npy"

    @property
    def shutter(self) -> Path:
        return self.path / "shutter.npy"

    @property
    def dimensions(self) -> Path:
        return self.path / "dimensions.json"

    @property
    def decoder(self) -> Path:
        return self.path / FILE_NAME

    @property
    def recipe(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoint(self) -> Path:
        return self.path / f"checkpoint{SUFFIX}"

    def is_one(self) -> bool:
        # Unlike pathlib, this takes any text that a user may have typed for a name.
        return any(os.path.isfile(each) for each in (self.recipe, self.checkpoint))  # noqa: PTH113

    def check_writable(self, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise LabappError("A design cannot be both resumed and overwritten. Choose --resume or --overwrite.")
        if self.path.is_file():
            raise LabappError(f"{self.path} is a file. Give the name of a folder.")
        outputs = (*self.list_results(), self.recipe, self.report)
        for each in (*outputs, self.checkpoint):
            check_not_input(each)
        is_unfinished = self.checkpoint.exists()
        if is_unfinished and not (resume or overwrite):
            raise LabappError(
                f"{self.path} holds an unfinished design. Go on with --resume, or start again with --overwrite."
            )
        for each in outputs:
            check_output(each, overwrite or is_unfinished)

    def check_finished(self) -> None:
        if self.checkpoint.exists():
            raise LabappError(f"The design in {self.path} is unfinished. Finish it with 'labapp design --resume'.")
        if not (self.decoder.is_file() and self.recipe.is_file()):
            raise LabappError(f"{self.path} is not a design's folder. Give one that 'labapp design' wrote.")

    def write_element(self, arrays: dict[str, NDArray[Any]], dimensions: dict[str, Any], recipe_text: str) -> None:
        for stale in self.list_results():
            remove_output(stale)
        if dimensions:
            Dimensions(**dimensions).write(self.dimensions, indent=2)
        for name, values in arrays.items():
            save_array(self.path / f"{name}.npy", name, values, {}, overwrite=True)
        with written_aside(self.recipe, overwrite=True) as temporary:
            temporary.write_text(recipe_text, encoding="utf-8")

    def read_arrays(self) -> dict[str, NDArray[Any]]:
        return {each.stem: read_array(each, axes=1).values for each in self.path.glob("[!.]*.npy")}

    def list_results(self) -> list[Path]:
        return [self.decoder, self.dimensions, *(self.path / f"{name}.npy" for name in _ARRAYS)]


def as_design(source: object) -> DesignFolder | None:
    """The finished design, if `source` names the folder of one."""
    folder = DesignFolder(Path(source)) if isinstance(source, str | os.PathLike) else None
    if folder is None or not folder.is_one():
        return None
    folder.check_finished()
    return folder


def design_apertures(source: object) -> Path | None:
    if (folder := as_design(source)) is None:
        return None
    if (folder.path / "heights_um.npy").exists():
        raise LabappError(f"{source} is a diffractive element, which no DMD shows. Its heights are in heights_um.npy.")
    return folder.apertures


def read_shutter(source: Source) -> NDArray[np.float32]:
    """`(shot, slot, row, column)`, of a TMCA design's folder or from a file."""
    if (folder := as_design(source)) and not folder.shutter.exists():
        raise LabappError(f"{source} has no shutter. Give a design of the recipe tmca, or leave out --shutter.")
    stored = read_array(folder.shutter if folder else source, ["shutter"])
    if stored.as_saved.ndim != 4 or not np.isin(stored.values, (0, 1)).all():
        raise LabappError(f"{stored.origin} must be (shot, slot, row, column), with 1 for open and 0 for closed.")
    return stored.values.astype(np.float32)


def find_design_shutter(source: object) -> NDArray[np.float32] | None:
    """The shutter, if `source` names the directory of a TMCA design."""
    design = as_design(source)
    return read_shutter(design.path) if design and design.shutter.exists() else None


def design_filters(source: object) -> Filters:
    if (folder := as_design(source)) is None or not folder.filters.exists():
        return ()
    table = read_array(folder.filters).values
    if (
        table.ndim != 2
        or len(table) < 2
        or not (np.diff(table[0]) > 0).all()
        or not (abs(table[1:] - 0.5) <= 0.5).all()
    ):
        raise LabappError(f"{folder.filters} must hold a row of rising wavelengths, then rows from 0 to 1. Mend it.")
    return tuple(map(tuple, table.tolist()))
