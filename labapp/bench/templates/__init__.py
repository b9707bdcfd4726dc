"""The bench files that `labapp init` writes, and a simulated bench in one line."""

import json
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from labapp.bench.bench import Bench
from labapp.bench.config import BenchConfig, parse_bench
from labapp.bench.opening import build_simulation, open_bench
from labapp.bench.validation import suggestion
from labapp.errors import LabappError

if TYPE_CHECKING:
    from sim_backend import Scene

Size = tuple[int, int]

TEMPLATES: dict[str, Size] = {
    "sim-cassi": (128, 128),
    "sim-spc": (64, 64),
    "paper-cassi": (482, 512),
    "paper-spc": (128, 128),
}
"""Each template's name, and its aperture's size unless another is asked for."""

_XGA = (768, 1024)
_WIDEST_SPC_CELL = 8


def template_text(name: str, size: Size | None = None, seed: int = 0, scene: str = "colour-chart") -> str:
    if name not in TEMPLATES:
        raise LabappError(f"There is no template '{name}'. {suggestion(name, TEMPLATES)}")
    rows, columns = size or TEMPLATES[name]
    widest_cell = min(_XGA[0] // max(rows, 1), _XGA[1] // max(columns, 1), _WIDEST_SPC_CELL)
    if not widest_cell:
        raise LabappError(f"{rows}x{columns} cells do not fit the DMD. Choose up to {_XGA[0]}x{_XGA[1]}.")
    text = (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
    quoted = json.dumps(scene, ensure_ascii=False)  # JSON's strings are TOML's too.
    return Template(text).substitute(rows=rows, columns=columns, cell_mirrors=widest_cell, seed=seed, scene=quoted)


def template_config(name: str, size: Size | None = None, seed: int = 0, **tables: Any) -> BenchConfig:
    """Each of `tables` is merged into the template's table of that name; None removes the table."""
    return parse_bench(template_text(name, size, seed), name, tables)


def simulated_bench(
    template: str = "sim-cassi",
    size: Size | None = None,
    seed: int = 0,
    scene: Scene | str | None = None,
    **tables: Any,
) -> Bench:
    """An open bench with no file: `simulated_bench("sim-spc", (32, 32), simulation={"lamp_drift": 0.02})`."""
    if isinstance(scene, str):
        tables["simulation"], scene = {**tables.get("simulation", {}), "scene": scene}, None
    config = template_config(template, size, seed, **tables)
    return open_bench(config, simulation=None if scene is None else build_simulation(config, scene))
