"""The part of step 3 that learns apertures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from labapp.gui.calls import Call
from labapp.gui.dialogs import PathField
from labapp.gui.pages.page import Page
from labapp.gui.parts import choice, form, number, offer, row, scores_line, ticked, whole
from labapp.gui.plots import TrainingCurves

_RECIPES = {
    "cassi": (("Binary apertures", "cassi"), ("Colour-coded", "cassi-colored"), ("Time-multiplexed", "tmca")),
    "spc": (("For digits", "spc-digits"), ("For pictures", "spc-image")),
}
"""Those that this kind of bench can show."""
_FROM_FILE = ""


class Designer:
    """The page places `form` and `curves`. `shelve` gets the folder of each finished design."""

    def __init__(self, page: Page, shelve: Callable[[str], None]) -> None:
        self._page, self._session, self._shelve = page, page.session, shelve
        self.recipe, self.shots = choice(), whole(0, 0, 16_384, "shots", "As the recipe")
        self.recipe.activated.connect(self._open_recipe)
        self._files: list[str] = []
        self.minutes, self.steps = number(2, 0.01, 10_000, "min", 2), whole(0, 0, 10**8, "steps", "As the recipe")
        self.data = PathField(self._session, "Scenes to train on", "Made-up ones")
        self.through = ticked("Through the calibration")
        self.design = page.action("Design", lambda: self._start(self._call()), page.a_free_trainer)
        self.resume = page.resumer(self._start, "design", on_bench=False, needs=page.a_free_trainer)
        self.form = form(
            ("Recipe", self.recipe),
            ("Count", self.shots),
            ("Time limit", self.minutes),
            ("Step limit", self.steps),
            ("Scenes", self.data),
            self.through,
            row(self.design, self.resume),
        )
        self.curves = TrainingCurves("The curves come once training has begun.")
        self.curves.hide()

    def refresh(self, chosen: str | None = None) -> None:
        if self._page.system is not None:
            own = [(Path(each).name, each) for each in self._files]
            offer(self.recipe, [*_RECIPES[self._page.system], *own, ("From a file…", _FROM_FILE)], chosen)
        self.through.setEnabled(self._page.calibration is not None)

    def _open_recipe(self) -> None:
        def usable(path: str) -> None:
            self._files = list(dict.fromkeys([*self._files, path]))
            self.refresh(path)

        if self.recipe.currentData() == _FROM_FILE:
            self.recipe.setCurrentIndex(0)
            if path := self._page.ask_path("Open a recipe", "Recipes (*.toml)"):
                self._session.runner.look_up("recipe", "files:recipe", usable, path=path, system=self._page.system)

    def _call(self) -> Call:
        recipe, calibration = self.recipe.currentData(), self._page.calibration if self.through.isChecked() else None
        given = {"shots": self.shots.value(), "minutes": self.minutes.value(), "steps": self.steps.value()}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value}
        changes |= {} if calibration else {"size": list(self._session.bench.size)}
        return self._session.call(
            "design",
            recipe=recipe,
            output=self._session.numbered("apertures", Path(recipe).stem),
            data=self.data.path(),
            calibration=calibration,
            changes=changes,
        )

    def _start(self, call: Call) -> None:
        self.curves.empty()
        self.curves.show()
        self._session.perform("Designing", call, self._finished, on_step=self.curves.add)

    def _finished(self, design: Any) -> None:
        self._shelve(design.folder)
        name, scores = Path(design.folder).name, scores_line(design.scores)
        self._session.runner.say("good", f"{name} is in the library, with its decoder. Simulated: {scores}")
