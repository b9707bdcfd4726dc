"""What hands would do to a real bench."""

import random
from pathlib import Path

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QFormLayout, QFrame, QMenu, QPushButton

from labapp.gui.dialogs import array_files, ask_path
from labapp.gui.parts import button, choice, label, number, offer, row, styled
from labapp.gui.session import Session

_SCENES = ("colour-chart", "textured-objects", "resolution-target", "digit", "white")
_FROM_FILE = ""


class SimulationPanel(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.scene = choice()
        self.scene.activated.connect(self._change_scene)
        self.blurs = {name: number(0, 0, 8, "cells") for name in ("defocus_cells", "scene_defocus_cells")}
        for name, box in self.blurs.items():
            box.setSingleStep(0.2)
            box.valueChanged.connect(lambda cells, name=name: session.disturb(**{name: cells}))
        self.knock = button("Knock", self._knock)
        self.knock.setToolTip("Shift the camera by about half a cell, and turn it a little.")
        self.cables, unplug = QMenu(self), QPushButton("Unplug")
        unplug.setMenu(self.cables)
        self.cables.triggered.connect(self._pull_cables)
        self.answers = QCheckBox("Answer prompts")
        self.answers.setToolTip("Let the simulated stage change the targets without asking you.")

        form = QFormLayout(self)
        form.setContentsMargins(8, 2, 8, 8)
        form.setSpacing(6)
        form.addRow(label("SIMULATED BENCH", "section"))
        form.addRow(self.scene)
        form.addRow(label("Defocus of the", "dim"))
        for name, box in zip(("camera", "scene"), self.blurs.values(), strict=True):
            form.addRow(name, box)
        form.addRow(row(self.knock, unplug))
        form.addRow(self.answers)
        styled(self, "stage").hide()
        session.changed.connect(self._refresh)

    def _refresh(self) -> None:
        bench = self._session.bench
        self.setVisible(bool(bench and bench.simulation))
        if self.isHidden():
            return
        now = bench.simulation | self._session.disturbances
        names = [(Path(name).stem.replace("-", " ").capitalize(), name) for name in {*_SCENES, now["scene"]}]
        offer(self.scene, [*sorted(names), ("From a cube file…", _FROM_FILE)], now["scene"])
        for name, box in self.blurs.items():
            if box.value() != now[name]:
                with QSignalBlocker(box):
                    box.setValue(now[name])
        for of_camera in (self.knock, self.blurs["defocus_cells"]):
            of_camera.setEnabled("camera" in bench.instruments)
        kinds = [kind for kind, each in bench.instruments.items() if each.simulated]
        if kinds != [action.text() for action in self.cables.actions()]:
            self.cables.clear()
            for kind in kinds:
                self.cables.addAction(kind).setCheckable(True)
        for action in self.cables.actions():
            action.setChecked(action.text() in now.get("unplugged", ()))

    def _change_scene(self) -> None:
        settings = self._session.settings
        if scene := self.scene.currentData() or ask_path(self, settings, "Choose a scene", array_files("Cubes")):
            self._session.disturb(scene=scene)
        self._refresh()

    def _knock(self) -> None:
        shift_cells = tuple(round(random.choice((-1, 1)) * random.uniform(0.2, 0.5), 2) for _ in range(2))
        self._session.disturb(shift_cells=shift_cells, turn_deg=round(random.uniform(-0.2, 0.2), 2))

    def _pull_cables(self) -> None:
        self._session.disturb(unplugged=[action.text() for action in self.cables.actions() if action.isChecked()])
