"""Colours and styles. Pictures and plots stay dark in either theme."""

from string import Template

from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

CANVAS, CANVAS_TEXT = "#0c0e12", "#9aa4b2"
AMBER, RED, GREEN = "#f0b429", "#e5484d", "#30a46c"
CURVES = ("#4cc9c0", "#f5a35c", "#b79cf5", "#f27fa5", "#a5d66f", "#6cb2f7")

_DARK = {"back": "#15181e", "panel": "#1d2129", "field": "#101318", "line": "#343b48", "button": "#2a303b"}
_DARK |= {"text": "#dde2ea", "dim": "#95a0b0", "off": "#5d6675", "accent": "#4cc9c0", "on_accent": "#06211f"}
_LIGHT = {"back": "#f3f4f6", "panel": "#e6e9ed", "field": "#ffffff", "line": "#bcc3cd", "button": "#fbfcfd"}
_LIGHT |= {"text": "#1b2027", "dim": "#556070", "off": "#9aa2ae", "accent": "#0b7a73", "on_accent": "#ffffff"}

_SHEET = Template("""
QPushButton { background: $button; border: 1px solid $line; border-radius: 5px; padding: 5px 10px; }
QPushButton:hover, QPushButton:focus { border-color: $accent; }
QPushButton:pressed { background: $line; }
QPushButton[role=primary] { background: $accent; border-color: $accent; color: $on_accent; font-weight: 600; }
QPushButton[role=primary]:hover, QPushButton[role=primary]:focus { border-color: $text; }
QPushButton:disabled, QPushButton[role=primary]:disabled { background: transparent; border-color: $line; color: $off; }
QPushButton[role=stop] { background: $red; border-color: $red; color: white; font-weight: 700; padding: 7px 22px; }
QPushButton[role=stop]:hover { border-color: white; }
QPushButton[role=card] { min-height: 64px; }
QPushButton[role=link] { background: transparent; border: none; color: $accent; text-align: left; padding: 3px 6px; }
QPushButton[role=link]:disabled { color: $off; }
QPushButton[role=link]:hover, QPushButton[role=link]:focus { text-decoration: underline; }
QLabel[role=title] { font-size: 20px; font-weight: 600; }
QLabel[role=name] { font-size: 15px; font-weight: 600; }
QLabel[role=section] { color: $dim; font-size: 11px; font-weight: 700; padding-top: 8px; }
QLabel[role=dim] { color: $dim; }
QLabel[role=number] { font-size: 42px; font-weight: 600; }
QLabel[role=best] { font-size: 42px; font-weight: 600; color: $accent; }
QLabel[role=giant] { font-size: 120px; font-weight: 600; color: $accent; }
QLabel[role=badge] { background: $amber; color: #201500; font-weight: 700; border-radius: 4px; padding: 5px 10px; }
QLabel[role=good], QLabel[role=warning], QLabel[role=bad] { font-size: 15px; padding: 8px 12px; background: $panel; }
QLabel[role=good], QFrame[role=good] { border-left: 4px solid $green; }
QLabel[role=warning], QFrame[role=warning] { border-left: 4px solid $amber; }
QLabel[role=bad], QFrame[role=bad] { border-left: 4px solid $red; }
Banner[role=good] { background: rgba(48, 164, 108, 40); }
Banner[role=warning] { background: rgba(240, 180, 41, 40); }
Banner[role=bad] { background: rgba(229, 72, 77, 55); }
QFrame[role=prompt] { background: rgba(76, 201, 192, 50); border-left: 4px solid $accent; }
QFrame[role=prompt] QLabel { font-size: 19px; font-weight: 600; }
QFrame[role=panel] { background: $panel; }
QFrame[role=simulated] { background: $panel; border-bottom: 3px solid $amber; }
QFrame[role=stage] { border: 1px solid $amber; border-radius: 6px; }
QListWidget[role=steps] { background: transparent; border: none; font-size: 15px; outline: none; }
QListWidget[role=steps]::item { padding: 6px 8px; border-radius: 5px; }
QListWidget[role=steps]::item:hover { background: $button; }
QListWidget[role=steps]::item:selected { background: $accent; color: $on_accent; }
QProgressBar { background: $line; border: none; border-radius: 3px; max-height: 6px; }
QProgressBar::chunk { background: $accent; border-radius: 3px; }
QCheckBox::indicator, QRadioButton::indicator { width: 12px; height: 12px; border: 1px solid $off; background: $field; }
QCheckBox::indicator { border-radius: 3px; }
QRadioButton::indicator { border-radius: 7px; }
QCheckBox::indicator:checked, QRadioButton::indicator:checked { background: $accent; border-color: $accent; }
QCheckBox::indicator:checked:disabled { background: $off; border-color: $off; }
QListView::item, QTreeView::item { padding: 2px; }
QListView::item:selected, QTreeView::item:selected { background: $accent; color: $on_accent; }
QTabWidget::pane { background: $panel; border-radius: 5px; }
QTabBar::tab { padding: 6px 16px; margin-top: 6px; color: $dim; border-bottom: 2px solid transparent; }
QTabBar::tab:selected { color: $text; border-color: $accent; }
QLineEdit, QPlainTextEdit { background: $field; border: 1px solid $line; border-radius: 3px; padding: 2px; }
QLineEdit:focus, QPlainTextEdit:focus { border-color: $accent; }
Banner QLabel { padding-left: 6px; }
QScrollArea { border: none; }
QDialogButtonBox { dialogbuttonbox-buttons-have-icons: 0; }
QSplitter::handle { background: transparent; }
QMenuBar { background: $panel; }
""")


def apply_theme(application: QApplication, is_dark: bool) -> None:
    colours, role = _DARK if is_dark else _LIGHT, QPalette.ColorRole
    palette = QPalette(QColor(colours["button"]), QColor(colours["back"]))
    roles = {
        "field": (role.Base,),
        "panel": (role.AlternateBase, role.ToolTipBase),
        "text": (role.Text, role.WindowText, role.ButtonText, role.ToolTipText),
        "off": (role.PlaceholderText,),
        "accent": (role.Highlight, role.Link, role.Accent),
        "on_accent": (role.HighlightedText,),
    }
    for name, uses in roles.items():
        for use in uses:
            palette.setColor(use, QColor(colours[name]))
    for use in roles["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, use, QColor(colours["off"]))
    application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(_SHEET.substitute(colours, amber=AMBER, red=RED, green=GREEN))
