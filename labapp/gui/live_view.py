"""The sensors as they read now, and the numbers to focus by."""

import time
from collections import deque
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QLabel, QWidget

from labapp.gui import theme
from labapp.gui.parts import button, column, holding, label, row, styled
from labapp.gui.plots import Picture, Plot, pen

_PLOTS_PERIOD_S = 0.2
_TRACE_READINGS = 300
_PROFILE_POINTS = 600
_GREY_WITH_RED_TOP = np.array([*([level] * 3 for level in range(255)), [255, 40, 40]], np.uint8)


class LiveView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.picture = Picture("Camera", "Start the live view (F5).")
        self.picture.image.setLookupTable(_GREY_WITH_RED_TOP)
        self.trace = Plot("Detector", "Time (s)")
        self.histogram = Plot("Histogram", "Level (% of full scale)", "Pixels (%)")
        self.histogram.plot.setXRange(0, 100, padding=0.02)
        self.profile = Plot("Line profile", "Distance (pixels)", "Counts")
        self.spectrum = Plot("Spectrometer", "Wavelength (nm)", "Counts")
        self.line = pg.LineSegmentROI([(0, 0), (1, 0)], pen=pen(theme.CURVES[1], 1))
        self.spots = pg.ScatterPlotItem(pxMode=False, brush=None, pen=pen(theme.CURVES[0], 2))
        for item in (self.line, self.spots):
            self.picture.view.addItem(item, ignoreBounds=True)
        self.frames = 0
        self._readings: deque[tuple[float, float]] = deque(maxlen=_TRACE_READINGS)
        self._plotted_s, self._plotted_frames = 0.0, 0
        self._plots = holding(column(self.histogram, self.profile, stretch=(1, 1)))
        self.side = column(self._plots)
        """Beside the picture, above the spectrum."""
        self._right = right = column(self.side, self.spectrum, stretch=(2, 1))
        self.setLayout(row(self.picture, self.trace, right, stretch=(4, 4, 3)))
        self._is_focusing = False
        self.empty()

    def empty(self) -> None:
        for panel in (self.picture, self.trace, self.histogram, self.profile, self.spectrum):
            panel.empty()
        self._readings.clear()
        self._arrange(has_camera=True)

    def set_focusing(self, is_focusing: bool) -> None:
        if is_focusing != self._is_focusing:
            self._is_focusing = is_focusing
            self._arrange(self.trace.isHidden())

    def draw(self, sight: Any) -> None:
        now_s, has_camera = time.monotonic(), sight.sensor == "camera"
        self.frames += 1
        if has_camera != self.trace.isHidden():
            self._arrange(has_camera)
        if has_camera:
            if self.picture.is_empty:
                self._lay_line(*sight.reading.shape)
            self.picture.draw(sight.reading, (0, sight.full_scale))
        else:
            self._readings.append((now_s, float(sight.reading.mean())))
        if now_s - self._plotted_s >= _PLOTS_PERIOD_S:
            rate = (self.frames - self._plotted_frames) / (now_s - self._plotted_s)
            self._plotted_s, self._plotted_frames = now_s, self.frames
            self._plot(sight, rate)

    def _arrange(self, has_camera: bool) -> None:
        self.picture.setVisible(has_camera)
        self.trace.setVisible(not has_camera)
        self._plots.setVisible(has_camera and not self._is_focusing)
        self._right.setStretch(0, 3 if self._is_focusing else 2 * has_camera)
        self.line.setVisible(not self._is_focusing)
        self.spots.setVisible(self._is_focusing)

    def _lay_line(self, rows: int, columns: int) -> None:
        self.line.setPos(0, 0)
        for handle, share in zip(self.line.getHandles(), (0.1, 0.9), strict=True):
            self.line.movePoint(handle, pg.Point(share * columns, rows / 2), coords="parent")

    def _plot(self, sight: Any, rate: float) -> None:
        level = f"peak {sight.peak_share:.0%}  ·  {sight.saturated_share:.2%} saturated"
        if sight.spectrum is not None:
            self.spectrum.draw_quickly(sight.spectrum[0], sight.spectrum[1], theme.CURVES[2])
        elif self.spectrum.is_empty:
            self.spectrum.empty("This bench has no spectrometer.")
        if sight.sensor != "camera":
            times_s, values = np.array(self._readings).T
            self.trace.name_axes("Time (s)", f"Reading ({sight.unit})")
            self.trace.draw_quickly(times_s - times_s[-1], values)
            self.trace.caption.setText(f"{sight.sensor.capitalize()}  ·  {values[-1]:.5g} {sight.unit}  ·  {level}")
            return
        self.picture.caption.setText(f"Camera  ·  {rate:.0f} frames/s  ·  {level}")
        if self._is_focusing:
            found = sight.placement
            spots = found.spots_px + 0.5 if found else np.empty((0, 2))
            self.spots.setData(spots[:, 1], spots[:, 0], size=2 * found.radius_px if found else 1)
            return
        self.histogram.draw_bars(np.linspace(0, 100, len(sight.histogram) + 1), 100 * sight.histogram)
        # The dark around the aperture would dwarf everything else.
        self.histogram.plot.setYRange(0, max(130 * np.sort(sight.histogram)[-3], 0.1), padding=0)
        first, last = (self.line.mapToParent(point) for point in self.line.listPoints())
        length_px = float(np.hypot(last.x() - first.x(), last.y() - first.y()))
        shares = np.linspace(0, 1, int(np.clip(length_px, 2, _PROFILE_POINTS)))
        rows, columns = (
            np.clip(start + shares * (end - start), 0, side - 1).astype(int)
            for start, end, side in zip((first.y(), first.x()), (last.y(), last.x()), sight.reading.shape, strict=True)
        )
        self.profile.draw_quickly(shares * length_px, sight.reading[rows, columns], theme.CURVES[1])


class FocusNumbers(QWidget):
    """Laid out like their places in the picture. One that is at its best so far is lit."""

    _PLACES = ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))

    def __init__(self) -> None:
        super().__init__()
        grid = QGridLayout()
        grid.setSpacing(0)
        self.values, self._bests = [_centred("number") for _ in self._PLACES], [_centred("dim") for _ in self._PLACES]
        for (down, across), value, best in zip(self._PLACES, self.values, self._bests, strict=True):
            grid.addWidget(value, 2 * down, across, 1, 2)
            grid.addWidget(best, 2 * down + 1, across, 1, 2)
        for across in range(4):
            grid.setColumnStretch(across, 1)
        self.rotation, self.scale = _centred("number"), _centred("number")
        named = ((self.rotation, "rotation"), (self.scale, "pixels per cell"))
        self._geometry = holding(row(*(column(value, _centred("dim", name), spacing=0) for value, name in named)))
        again = button("Forget the best", self.start_afresh, "link")
        self.setLayout(
            column(
                row(label("Sharpness", "dim"), again, stretch=(1,)), None, grid, None, self._geometry, None, spacing=0
            )
        )
        self.start_afresh()

    def start_afresh(self) -> None:
        self.sharpness: Any = None
        self._best = np.zeros(len(self._PLACES))
        self._blank()
        for each in self._bests:
            each.setText(" ")

    def _blank(self) -> None:
        for each in (*self.values, self.rotation, self.scale):
            styled(each, "number").setText("\u2013")

    def draw(self, sight: Any) -> None:
        self._geometry.setVisible(sight.sensor == "camera")
        if sight.sharpness is None:
            self._blank()
        if sight.sharpness is None or np.array_equal(sight.sharpness, self.sharpness):
            return
        self.sharpness, self._best = sight.sharpness, np.fmax(self._best, sight.sharpness)
        for value, best, now, most in zip(self.values, self._bests, self.sharpness, self._best, strict=True):
            styled(value, "best" if now >= 0.98 * most else "number")
            value.setText(f"{now:.1%}" if np.isfinite(now) else "\u2013")
            best.setText(f"best {most:.1%}")
        if sight.placement is not None:
            self.rotation.setText(f"{sight.placement.rotation_deg:+.1f}°")
            self.scale.setText(f"{sight.placement.pixels_per_cell:.2f}")


def _centred(role: str, text: str = "") -> QLabel:
    made = label(text, role)
    made.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return made
