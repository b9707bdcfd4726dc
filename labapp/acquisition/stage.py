"""Asking the operator to change what is on the stage."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from drivers import Prompt
from labapp.bench import Bench

WHITE_TARGET = Prompt("Put the white target in the scene's place, so that it fills the view.", "white-target")
SCENE = Prompt("Take the white target away, and put the scene in its place.", "scene")
NO_FILTER = Prompt("Take the colour filter out of the light's path.", "filter")


def filter_prompt(filters: tuple[tuple[float, ...], ...], index: int) -> Prompt:
    """`filters` as in a run's header."""
    wavelengths_nm, curve = filters[0], filters[1 + index]
    peak_nm = wavelengths_nm[curve.index(max(curve))]
    text = f"Put colour filter {index + 1} of {len(filters) - 1}, which peaks at {peak_nm:.0f} nm, in the light's path."
    return Prompt(text, "filter", transmission=(wavelengths_nm, curve))


@contextmanager
def white_target(bench: Bench, cancel: threading.Event | None) -> Iterator[None]:
    """Work with the white target on the stage. Only work that ends well asks for the scene again."""
    with bench.working(cancel):
        bench.host.ask(WHITE_TARGET)
        yield
    bench.host.ask(SCENE)
