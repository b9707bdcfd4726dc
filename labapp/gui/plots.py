"""Pictures and plots, each under its caption."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QSizePolicy, QStackedLayout, QWidget

from labapp.gui import theme
from labapp.gui.messages import Step
from labapp.gui.parts import Line, column, label, row

pg.setConfigOptions(imageAxisOrder="row-major", background=theme.CANVAS, foreground=theme.CANVAS_TEXT)


def pen(colour: str, width: float = 1.5, **style: Any) -> Any:
    """pyqtgraph counts a pen's width in the screen's own pixels, which are tiny on a dense one."""
    return pg.mkPen(colour, width=width * QGuiApplication.primaryScreen().devicePixelRatio(), **style)


class _Panel(QWidget):
    """Until it has something to show, it says what will come."""

    def __init__(self, caption: str, waiting: str, canvas: Any) -> None:
        super().__init__()
        self.caption, self.canvas, self._waiting = Line(), canvas, label(waiting, wraps=True)
        self.caption.setText(caption)
        self._waiting.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._waiting.setStyleSheet(f"background: {theme.CANVAS}; color: #6b7585; padding: 12px")
        self._stack = QStackedLayout()
        for each in (self._waiting, canvas):
            each.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            self._stack.addWidget(each)
        self.setLayout(column(self.caption, self._stack, stretch=(0, 1), spacing=3))
        self.setMinimumSize(90, 90)

    @property
    def is_empty(self) -> bool:
        return self._stack.currentIndex() == 0

    def empty(self, waiting: str | None = None) -> None:
        self._stack.setCurrentIndex(0)
        if waiting is not None:
            self._waiting.setText(waiting)


class Picture(_Panel):
    """The wheel zooms, dragging pans, and a double click shows all of it again."""

    def __init__(self, caption: str = "", waiting: str = "") -> None:
        super().__init__(caption, waiting, pg.GraphicsView())
        self.view = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.01)
        self.image = pg.ImageItem()
        self.view.addItem(self.image)
        self.canvas.setCentralItem(self.view)
        self.canvas.setToolTip(self.__doc__)
        self.canvas.scene().sigMouseClicked.connect(lambda click: click.double() and self.view.enableAutoRange())

    def draw(self, values: NDArray[Any], levels: tuple[float, float] | None = None, caption: str | None = None) -> None:
        """Grey values from their least to their greatest, unless `levels` are given; or RGB bytes."""
        if values.dtype == np.bool_:
            values, levels = values.view(np.uint8), (0, 1)
        elif values.ndim == 3:
            levels = (0, 255)
        elif values.dtype.kind == "f":
            values = np.nan_to_num(values, posinf=0, neginf=0)
        low, high = levels or (float(values.min()), float(values.max()))
        if self.image.image is None or self.image.image.shape[:2] != values.shape[:2]:
            self.view.enableAutoRange()
        self.image.setImage(values, levels=(low, high if high > low else low + 1))
        self._stack.setCurrentIndex(1)
        if caption is not None:
            self.caption.setText(caption)


class Plot(_Panel):
    def __init__(self, caption: str = "", x_label: str = "", y_label: str = "", waiting: str = "") -> None:
        super().__init__(caption, waiting, pg.PlotWidget(enableMenu=False))
        self.plot = self.canvas.getPlotItem()
        self.plot.layout.setContentsMargins(2, 8, 10, 2)
        self.curves: dict[str, Any] = {}
        for side in ("bottom", "left"):
            self.plot.getAxis(side).enableAutoSIPrefix(False)  # It would rescale the numbers and not say so.
            self.plot.getAxis(side).setStyle(maxTickLevel=1)
        self.name_axes(x_label, y_label)

    def name_axes(self, x_label: str, y_label: str) -> None:
        for side, text in (("bottom", x_label), ("left", y_label)):
            if text != self.plot.getAxis(side).labelText:
                self.plot.setLabel(side, text)

    def draw(self, name: str, /, x: Any, y: Any, colour: str = theme.CURVES[0], **style: Any) -> None:
        """Add the curve of this name, or move it. `style` is pyqtgraph's."""
        if name not in self.curves:
            self.curves[name] = self.plot.plot(**{"pen": pen(colour), "antialias": True} | style)
        self.curves[name].setData(np.asarray(x), np.asarray(y), connect="finite")
        self._stack.setCurrentIndex(1)

    def draw_quickly(self, x: Any, y: Any, colour: str = theme.CURVES[0]) -> None:
        """For thousands of points, several times a second."""
        self.draw("", x, y, pen=pen(colour, 1), antialias=False)

    def draw_dots(self, name: str, x: Any, y: Any, colour: str = theme.CURVES[0]) -> None:
        self.draw(name, x, y, pen=None, symbol="o", symbolSize=5, symbolPen=None, symbolBrush=colour)

    def draw_bars(self, edges: Any, heights: Any) -> None:
        self.draw("", edges, heights, stepMode="center", fillLevel=0, brush=theme.CURVES[0], pen=None, antialias=False)

    def remove(self, name: str) -> None:
        if name in self.curves:
            self.plot.removeItem(self.curves.pop(name))

    def empty(self, waiting: str | None = None) -> None:
        super().empty(waiting)
        for name in list(self.curves):
            self.remove(name)


class TrainingCurves(QWidget):
    """The first few curves that a training reports, side by side."""

    _MOST_POINTS = 600

    def __init__(self, waiting: str) -> None:
        super().__init__()
        self.plots = [Plot("Training", "Step", waiting=waiting) for _ in range(3)]
        self._points: dict[str, list[tuple[int, float]]] = {}
        self.setLayout(row(*self.plots, stretch=(1, 1, 1)))
        self.empty()

    def empty(self) -> None:
        self._points = {}
        for index, plot in enumerate(self.plots):
            plot.empty()
            plot.setVisible(index == 0)

    def add(self, step: Step) -> None:
        for name, value in step.curves.items():
            points = self._points.setdefault(name, [])
            points.append((step.done, value))
            if len(points) > self._MOST_POINTS:
                del points[1:-1:2]
        for plot, colour, (name, points) in zip(self.plots, theme.CURVES, self._points.items(), strict=False):
            plot.caption.setText(name.replace("_", " ").capitalize())
            steps, values = np.array(points).T
            near = np.ones(1 + len(values) // 24 * 2)
            trend = np.convolve(values, near, "same") / np.convolve(np.ones(len(values)), near, "same")
            plot.draw("points", steps, values, pen=pen(f"{colour}50", 1), antialias=False)
            plot.draw("trend", steps, trend, colour)
            plot.show()
