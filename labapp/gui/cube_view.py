"""One or two cubes, and the spectra of places in them."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtWidgets import QGraphicsRectItem, QSizePolicy, QSlider, QWidget

from labapp.gui import theme
from labapp.gui.parts import column, label, row, ticked
from labapp.gui.plots import Picture, Plot, pen

_SPOT_CELLS = 5
_DASHES = (Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine)


class CubeView(QWidget):
    regions_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.pictures = [Picture(waiting="Choose a run or a cube."), Picture()]
        self.pictures[1].view.setXLink(self.pictures[0].view)
        self.pictures[1].view.setYLink(self.pictures[0].view)
        self.pictures[0].canvas.scene().sigMouseClicked.connect(self._clicked)
        self.pictures[0].canvas.scene().sigMouseMoved.connect(self._hovered)
        self.colour, self.band = ticked("True colour"), QSlider(Qt.Orientation.Horizontal)
        self.band_name, self.angles = label(), label()
        self.band_name.setMinimumWidth(self.fontMetrics().horizontalAdvance("band 0000"))
        self.angles.setTextFormat(Qt.TextFormat.RichText)
        self.angles.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        self.angles.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.spectra = Plot(waiting="Click in the picture for a region's spectrum; with Shift, for one cell's.")
        self.colour.toggled.connect(self._draw_pictures)
        self.band.valueChanged.connect(self._draw_pictures)
        self.band.actionTriggered.connect(lambda: self.colour.setChecked(False))
        self.cubes: list[Any] = [None, None]
        self.paths: list[str | None] = [None, None]
        self.comparison: Any = None
        self.marks: list[Any] = []
        self._echoes: list[QGraphicsRectItem] = []
        bands = row(self.colour, self.band, self.band_name, stretch=(0, 1))
        below = row(self.spectra, self.angles, stretch=(1,))
        self.doubt = label(role="warning", wraps=True)
        self.setLayout(column(self.doubt, row(*self.pictures, stretch=(1, 1)), bands, below, stretch=(0, 5, 0, 4)))
        self.put(1, None, None)

    def put(self, side: int, path: str | None, cube: Any) -> None:
        before, self.cubes[side], self.paths[side] = self.cubes[side], cube, path
        if side == 0 and cube is not None:
            if before is None or before.data.shape[1:] != cube.data.shape[1:]:
                self.set_regions([])
            if self.band.maximum() != len(cube.data) - 1:
                self.band.setMaximum(len(cube.data) - 1)
                self.band.setValue(len(cube.data) // 2)
            along = "Band" if cube.wavelengths_nm is None else "Wavelength (nm)"
            self.spectra.name_axes(along, cube.units.capitalize().replace("<", "&lt;") or "Value")
        self.comparison = None
        doubts = [each.assessment["doubt"] for each in self.cubes if each and "doubt" in each.assessment]
        self.doubt.setText(" ".join(f"Failed the quality gate: {doubt}" for doubt in doubts))
        self.doubt.setVisible(bool(doubts))
        self.pictures[1].setVisible(self.cubes[1] is not None)
        self._draw_pictures()
        self.draw_spectra()

    def regions(self) -> list[str]:
        return [f"{rows.start}:{rows.stop},{columns.start}:{columns.stop}" for rows, columns in self._slices()]

    def set_regions(self, regions: list[str]) -> None:
        for mark in list(self.marks):
            self._remove(mark)
        for region in regions:
            (top, bottom), (left, right) = (map(int, span.split(":")) for span in region.split(","))
            self.add_region(top, left, bottom - top, right - left)

    def add_region(self, top: int, left: int, rows: int, columns: int) -> None:
        bounds = QRectF(0, 0, *self.cubes[0].data.shape[:0:-1])
        place = QRectF(left, top, columns, rows).intersected(bounds)
        snapping = {"translateSnap": True, "scaleSnap": True, "maxBounds": bounds, "removable": True}
        mark = pg.ROI(place.topLeft(), pg.Point(place.width(), place.height()), rotatable=False, **snapping)
        mark.setPen(pen("w", 1))
        mark.handleSize = 3
        mark.addScaleHandle((1, 1), (0, 0))
        mark.letter = pg.TextItem(anchor=(0.9, 1), fill=(0, 0, 0, 220))
        mark.letter.setParentItem(mark)
        mark.sigRegionChanged.connect(self.draw_spectra)
        mark.sigRemoveRequested.connect(self._remove)
        self.pictures[0].view.addItem(mark, ignoreBounds=True)
        self.marks.append(mark)
        self.draw_spectra()

    def draw_spectra(self) -> None:
        self.spectra.empty()
        for echo in self._echoes:
            self.pictures[1].view.removeItem(echo)
        self._echoes, lines, measured = [], [], self.comparison.regions if self.comparison else {}
        for index, (mark, (rows, columns), name) in enumerate(
            zip(self.marks, self._slices(), self.regions(), strict=False)
        ):
            colour, letter = theme.CURVES[index % len(theme.CURVES)], ascii_uppercase[index]
            mark.letter.setText(letter, colour)
            self._echoes.append(echo := QGraphicsRectItem(mark.parentBounds()))
            echo.setPen(pen("w", 1))
            self.pictures[1].view.addItem(echo, ignoreBounds=True)
            for side, cube in enumerate(self.cubes):
                if cube is not None and cube.data.shape[1:] == self.cubes[0].data.shape[1:]:
                    self._draw_spectrum(f"{letter}{side}", cube, rows, columns, pen(colour, style=_DASHES[side]))
            if name in measured:
                reading, angles_rad = measured[name]
                self.spectra.draw_dots(f"{letter} measured", self.comparison.bands_nm, reading, colour)
                cells = "".join(f"<td>{each:.3f}</td>" for each in angles_rad)
                lines.append(f'<tr><th style="color: {colour}">{letter}</th>{cells}</tr>')
        key = ["solid: left, dashed: right"] * (self.cubes[1] is not None) + ["dots: the spectrometer"] * bool(lines)
        self.spectra.caption.setText("  ·  ".join(["Spectra", *key]))
        self.angles.setText(
            f'Spectral angle (rad)<table cellpadding=4 style="font-size: 17px">{"".join(lines)}</table>'
        )
        self.angles.setVisible(bool(lines))
        self.regions_changed.emit()

    def _draw_spectrum(self, name: str, cube: Any, rows: slice, columns: slice, line: Any) -> None:
        along = np.arange(len(cube.data)) if cube.wavelengths_nm is None else cube.wavelengths_nm
        lone = {"symbol": "s", "symbolBrush": line.color()} if len(along) == 1 else {}
        self.spectra.draw(name, along, cube.data[:, rows, columns].mean(axis=(1, 2)), pen=line, **lone)

    def _slices(self) -> list[tuple[slice, slice]]:
        boxes = [mark.parentBounds().toRect() for mark in self.marks] if self.cubes[0] is not None else []
        return [
            (slice(box.y(), box.y() + max(box.height(), 1)), slice(box.x(), box.x() + max(box.width(), 1)))
            for box in boxes
        ]

    def _remove(self, mark: Any) -> None:
        self.marks.remove(mark)
        self.pictures[0].view.removeItem(mark)
        self.draw_spectra()

    def _cell_at(self, place: Any) -> tuple[int, int] | None:
        point, cube = self.pictures[0].view.mapSceneToView(place), self.cubes[0]
        is_inside = cube is not None and 0 <= point.y() < cube.data.shape[1] and 0 <= point.x() < cube.data.shape[2]
        return (int(point.y()), int(point.x())) if is_inside else None

    def _clicked(self, click: Any) -> None:
        cell = self._cell_at(click.scenePos())
        is_plain = click.button() == Qt.MouseButton.LeftButton and not click.double()
        if cell and is_plain and len(self.marks) < 2 * len(theme.CURVES):
            side = 1 if click.modifiers() & Qt.KeyboardModifier.ShiftModifier else _SPOT_CELLS
            self.add_region(cell[0] - side // 2, cell[1] - side // 2, side, side)

    def _hovered(self, place: Any) -> None:
        if (cell := self._cell_at(place)) is None:
            self.spectra.remove("cursor")
        else:
            rows, columns = (slice(each, each + 1) for each in cell)
            self._draw_spectrum("cursor", self.cubes[0], rows, columns, pen(theme.CANVAS_TEXT, 1))

    def _draw_pictures(self) -> None:
        first, index = self.cubes[0], self.band.value()
        self.band.setEnabled(first is not None and len(first.data) > 1)
        self.band_name.clear()
        if first is not None and len(first.data) > 1:
            self.band_name.setText(
                f"band {index}" if first.wavelengths_nm is None else f"{first.wavelengths_nm[index]:.0f} nm"
            )
        for picture, path, cube in zip(self.pictures, self.paths, self.cubes, strict=True):
            if cube is None:
                picture.empty()
                continue
            caption = Path(path or "").name + "  (simulated)" * cube.simulated
            if resolution_nm := cube.assessment.get("spectral_resolution_nm"):
                caption += f"  ·  resolution {resolution_nm:.0f} nm"
            caption = "DOUBTFUL  ·  " * cube.assessment.get("doubtful", False) + caption
            if self.colour.isChecked():
                picture.draw(cube.colour, caption=caption)
            else:
                picture.draw(cube.data[min(index, len(cube.data) - 1)], (0, cube.peak), caption)
