"""The forms of step 6 for what other software wrote: a spectrometer's exports, and snapshots that are no run."""

from collections.abc import Callable
from string import ascii_uppercase
from typing import Any

from PySide6.QtWidgets import QLineEdit

from labapp.gui.dialogs import SPECTRUM_FILES, Form, PathField
from labapp.gui.pages.page import Page
from labapp.gui.parts import choice, number, row, whole

Use = Callable[[dict[str, Any]], None]
"""It gets the form's content, as arguments of a workflow."""

_UNITS = (("Counts, with a white", None), ("Reflectance from 0 to 1", "reflectance"), ("Percent", "percent"))


class SpectraForm(Form):
    """For `labapp.compare`, with a line for each of so many regions."""

    def __init__(self, page: Page, regions: int, use: Use) -> None:
        def field(if_empty: str) -> PathField:
            return PathField(page.session, "A spectrum", if_empty, SPECTRUM_FILES)

        self.spectra, self.white = [field("Spectrum") for _ in range(regions)], field("For counts")
        self.darks, self.units = [field("Dark, if there is one") for _ in range(regions + 1)], choice(_UNITS)
        names = [*(f"Region {letter}" for letter in ascii_uppercase[:regions]), "White"]
        lines = zip(names, [*self.spectra, self.white], self.darks, strict=True)
        super().__init__(
            page,
            "Exported spectra",
            "One for each region in the picture: a spectrometer's text export, JCAMP-DX or plain columns. "
            "Spectra of the same exposure need their dark only once.",
            lambda: use(self._arguments()),
            *((name, row(lit, dark)) for name, lit, dark in lines),
            ("Units", self.units),
        )
        self.require(*self.spectra)

    def _arguments(self) -> dict[str, Any]:
        return {
            "spectra": [each.path() for each in self.spectra],
            "white": self.white.path(),
            "darks": list(dict.fromkeys(filter(None, (each.path() for each in self.darks)))) or None,
            "units": self.units.currentData(),
        }


class SnapshotsForm(Form):
    """For `labapp.reconstruct`."""

    def __init__(self, page: Page, use: Use) -> None:
        self._page = page
        self.frames, self.apertures = PathField(page.session, "Snapshots"), PathField(page.session, "Apertures")
        self.exposure = number(0, 0, 100_000, "ms", 2, "From the file")
        self.masks, self.step = PathField(page.session, "Masks"), whole(2, -64, 64, "pixels a band")
        self.bands = whole(0, 0, 16_384, "bands", "As the mask or the snapshot")
        self.wavelengths = QLineEdit(placeholderText="Such as 450:650:10, if they are known")
        super().__init__(
            page,
            "Snapshots from other software",
            "Give the apertures that were on this bench's mirrors, to go through its calibration. "
            "Or give another bench's measured mask.",
            lambda: use(self._arguments()),
            ("Snapshots", self.frames),
            ("Apertures", self.apertures),
            ("Exposure", self.exposure),
            ("Mask", self.masks),
            ("Step", self.step),
            ("Bands", self.bands),
            ("Wavelengths", self.wavelengths),
        )
        self.require(self.frames)
        self.masks.field.textChanged.connect(self._offer_one_way)
        self._offer_one_way()

    def _offer_one_way(self) -> None:
        has_mask = self.masks.path() is not None
        for each in (self.apertures, self.exposure, self.step, self.bands):
            each.setEnabled(has_mask == (each in (self.step, self.bands)))

    def _arguments(self) -> dict[str, Any]:
        given = {"source": self.frames.path(), "wavelengths": self.wavelengths.text().strip() or None}
        if mask := self.masks.path():
            return given | {"mask": mask, "step": self.step.value(), "bands": self.bands.value() or None}
        exposure_ms = self.exposure.value() or None
        return given | {
            "calibration": self._page.calibration,
            "apertures": self.apertures.path(),
            "exposure_ms": exposure_ms,
        }
