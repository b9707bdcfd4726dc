"""Small widgets that every page is made of."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMenu,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)

from labapp.reports.scores import spoken_scores

Part = QWidget | QLayout | None
"""None is a space that stretches."""


def styled[Widget: QWidget](widget: Widget, role: str) -> Widget:
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().unpolish(widget)
        widget.style().polish(widget)
    return widget


def label(text: str = "", role: str = "", *, wraps: bool = False) -> QLabel:
    """Never read as HTML, since it may hold a user's text."""
    made = styled(QLabel(text), role)
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setWordWrap(wraps)
    if wraps:
        made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return made


class Line(QLabel):
    """One line of text that is cut short rather than make the window wider."""

    def __init__(self, role: str = "dim") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        styled(self, role)

    def minimumSizeHint(self) -> QSize:  # noqa: N802
        return QSize(0, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:  # noqa: N802
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, self.width())
        QPainter(self).drawText(self.rect(), self.alignment(), text)


def button(text: str, on_click: Callable[[], object], role: str = "") -> QPushButton:
    made = styled(QPushButton(text), role)
    made.clicked.connect(lambda: on_click())
    return made


def menu_button(text: str, entries: Mapping[str, Callable[[], object]]) -> QPushButton:
    made = QPushButton(text)
    made.setMenu(menu := QMenu(made))
    for title, on_click in entries.items():
        menu.addAction(title).triggered.connect(lambda _=False, on_click=on_click: on_click())
    return made


def ticked(text: str) -> QCheckBox:
    made = QCheckBox(text)
    made.setChecked(True)
    return made


def tree(columns: int = 1) -> QTreeWidget:
    made = QTreeWidget(columnCount=columns)
    made.setHeaderHidden(True)
    made.setIndentation(14)
    return made


def whole(value: int, least: int, most: int, unit: str = "", at_least: str = "") -> QSpinBox:
    made = QSpinBox(minimum=least, maximum=most, value=value, suffix=unit and f" {unit}")
    made.setSpecialValueText(at_least)
    made.setKeyboardTracking(False)
    return made


def number(value: float, least: float, most: float, unit: str, decimals: int = 1, at_least: str = "") -> QDoubleSpinBox:
    """`at_least` is the word that stands for the lowest value."""
    made = QDoubleSpinBox(decimals=decimals, minimum=least, maximum=most, value=value, suffix=f" {unit}")
    made.setSpecialValueText(at_least)
    made.setKeyboardTracking(False)
    return made


def wavelength() -> QDoubleSpinBox:
    made = number(550, 200, 2500, "nm", 0)
    made.setSingleStep(10)
    return made


def choice(items: Iterable[tuple[str, Any]] = ()) -> QComboBox:
    made = QComboBox()
    made.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    offer(made, items)
    return made


def offer(box: QComboBox, items: Iterable[tuple[str, Any]], chosen: Any = None) -> None:
    """Set a box's texts and values without signals. It keeps its choice, unless one is given."""
    wanted, chosen = list(items), box.currentData() if chosen is None else chosen
    with QSignalBlocker(box):
        if wanted != [(box.itemText(index), box.itemData(index)) for index in range(box.count())]:
            box.clear()
            for text, value in wanted:
                box.addItem(text, value)
        box.setCurrentIndex(next((index for index, (_, value) in enumerate(wanted) if value == chosen), 0))


def row(*parts: Part, stretch: Iterable[int] = (), margin: int = 0, spacing: int = 8) -> QBoxLayout:
    return _filled(QHBoxLayout(), parts, stretch, margin, spacing)


def column(*parts: Part, stretch: Iterable[int] = (), margin: int = 0, spacing: int = 8) -> QBoxLayout:
    return _filled(QVBoxLayout(), parts, stretch, margin, spacing)


def form(*rows: Any) -> QWidget:
    """Each row is a widget or a layout, alone or after its name."""
    layout = QFormLayout()
    layout.setContentsMargins(8, 8, 8, 8)
    for each in rows:
        layout.addRow(*(each if isinstance(each, tuple) else (each,)))
    return holding(layout)


def holding(layout: QLayout) -> QWidget:
    made = QWidget()
    made.setLayout(layout)
    return made


def _filled(layout: QBoxLayout, parts: Iterable[Part], stretch: Iterable[int], margin: int, spacing: int) -> QBoxLayout:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part)
    for index, share in enumerate(stretch):
        layout.setStretch(index, share)
    return layout


def reveal(path: str | Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def scores_line(scores: dict[str, float]) -> str:
    return "  ·  ".join(f"{name} {value}" for name, value in spoken_scores(scores).items())


def stem_of(source: str) -> str:
    """Of a file that may have a choice after its name, such as `data.mat:mask`; fit for a new file's name."""
    name, *chosen = Path(source).name.split(":")
    return "-".join([Path(name).stem, *re.findall(r"\w+", " ".join(chosen))])


def spoken_apertures(source: str, seed: int) -> str:
    family, _, count = source.partition(":")
    if family not in ("random", "blue-noise", "hadamard"):
        return Path(source).name
    return f"{family.replace('-', ' ').capitalize()}, {counted(int(count), 'shot')}" + f", seed {seed}" * bool(seed)
