"""A bench: its instruments, where the aperture lies on its DMD, and leaving it safe."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import NDArray

from drivers import (
    BucketDetector,
    Camera,
    Dmd,
    Host,
    Instrument,
    InstrumentError,
    LightSource,
    Mirrors,
    Sensor,
    Spectrometer,
)
from labapp.api import wrap_public_class
from labapp.bench.config import BenchConfig, SensorKind
from labapp.bench.fingerprint import Device, Fingerprint
from labapp.errors import LabappError
from labapp.interrupts import no_interrupt_lost

if TYPE_CHECKING:
    from sim_backend import SimulatedBench

Cells = NDArray[np.bool_]
"""One binary pattern: a boolean for each cell, `(row, column)`."""

_SAFEST_FIRST = ("source", "camera", "spectrometer", "detector", "dmd")
"""The light goes off first, since a parked DMD is not dark."""


@wrap_public_class
class Bench:
    """Made by `open_bench`. Leaving its `with` block closes every instrument."""

    def __init__(
        self,
        config: BenchConfig,
        host: Host,
        instruments: dict[str, Instrument],
        simulation: SimulatedBench | None = None,
        emulated: bool = False,
    ) -> None:
        self.config = config
        self.host = host
        self.instruments = instruments
        self.simulation = simulation
        self.emulated = emulated
        """Whether its real drivers talk to emulators that look into `simulation`."""
        self.failures: dict[str, InstrumentError] = {}
        """Why each instrument that is named in the file, but is not among `instruments`, did not open."""
        self.claims = ExitStack()
        """What keeps other programs off the instruments."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self.claims:
            self._for_each(lambda instrument: instrument.close(), error)

    def close(self) -> None:
        self.__exit__(None, None, None)

    def has(self, kind: str) -> bool:
        return kind in self.instruments

    def instrument(self, kind: str) -> Instrument:
        if kind in self.failures:
            raise self.failures[kind]
        if not self.has(kind):
            raise LabappError(f"This needs a {kind}, and the bench has none. Add a [{kind}] table to the bench file.")
        return self.instruments[kind]

    @property
    def dmd(self) -> Dmd:
        return cast(Dmd, self.instrument("dmd"))

    @property
    def camera(self) -> Camera:
        return cast(Camera, self.instrument("camera"))

    @property
    def spectrometer(self) -> Spectrometer:
        return cast(Spectrometer, self.instrument("spectrometer"))

    @property
    def source(self) -> LightSource:
        return cast(LightSource, self.instrument("source"))

    @property
    def detector(self) -> BucketDetector:
        return cast(BucketDetector, self.instrument("detector"))

    @property
    def sensor_kind(self) -> str:
        """What the bench captures with. One that failed to open is not passed over for another."""
        return self.config.sensor_among([*self.instruments, *self.failures])

    def sensor(self, kind: SensorKind | None = None) -> Sensor:
        return cast(Sensor, self.instrument(kind or self.sensor_kind))

    @property
    def simulated(self) -> bool:
        return self.emulated or any(instrument.simulated for instrument in self.instruments.values())

    def sees_the_dmd(self, sensor: Sensor) -> bool:
        """No light passes between a twin and a real instrument."""
        return self.has("dmd") and (self.emulated or sensor.simulated == self.dmd.simulated)

    @cached_property
    def offset_mirrors(self) -> tuple[int, int]:
        return self.config.aperture.offset_on(self.dmd.shape)

    @property
    def fingerprint(self) -> Fingerprint:
        aperture = self.config.aperture
        return Fingerprint(
            system=self.config.system,
            size=aperture.size,
            cell_mirrors=aperture.cell_mirrors,
            offset_mirrors=self.offset_mirrors if self.has("dmd") else None,
            instruments={
                kind: Device(identity=instrument.identity, shape=getattr(instrument, "shape", ()))
                for kind, instrument in self.instruments.items()
            },
        )

    def place(self, pattern: Cells) -> Mirrors:
        """Spread the cells over their mirrors. Mirrors outside the aperture are off."""
        (rows, columns), cell = self.config.aperture.size, self.config.aperture.cell_mirrors
        if pattern.shape != (rows, columns):
            raise LabappError(f"A pattern on this bench has {rows}x{columns} cells, not the shape {pattern.shape}.")
        if pattern.dtype != np.bool_ and not np.isin(pattern, (0, 1)).all():
            raise LabappError(
                "Mirrors are on or off, so a pattern holds 0 and 1. Capture splits other codes into those."
            )
        top, left = self.offset_mirrors
        mirrors = np.zeros(self.dmd.shape, np.bool_)
        widened = pattern if cell == 1 else pattern.repeat(cell, axis=1)
        region = mirrors[top : top + rows * cell, left : left + columns * cell]
        region.reshape(rows, cell, -1)[:] = widened[:, None]
        return mirrors

    def show(self, pattern: Cells) -> None:
        """Return once the pattern is on the mirrors and has settled."""
        self.dmd.show(self.place(pattern))

    def show_uniform(self, *, on: bool) -> None:
        self.show(np.full(self.config.aperture.size, on))

    def open_shutter(self) -> None:
        """Harmless on a bench with no source, whose light is always on."""
        if self.has("source"):
            self.source.open_shutter()

    def light_scene(self) -> None:
        """Switch to the broadband lamp, and open the shutter."""
        if self.has("source"):
            self.source.use_lamp()
        self.open_shutter()

    def darken(self) -> None:
        """Turn the mirrors off and close the shutter, as far as the bench has them."""
        if self.has("dmd"):
            self.show_uniform(on=False)
        if self.has("source"):
            self.source.close_shutter()

    @contextmanager
    def working(self, cancel: threading.Event | None = None) -> Iterator[None]:
        """Let `cancel` end any instrument's wait. However the block ends, close the shutter and park the DMD."""
        outer_cancel, ending = self.host.cancel, None
        self.host.cancel = outer_cancel if cancel is None else cancel
        try:
            with no_interrupt_lost(self.host.cancel):
                yield
        except BaseException as error:
            ending = error
            raise
        finally:
            self.host.cancel = outer_cancel
            self._for_each(lambda instrument: instrument.make_safe(), ending)

    def _for_each(self, action: Callable[[Instrument], None], ending: BaseException | None) -> None:
        """Neither a failure nor a second Ctrl-C skips an instrument, or hides the error that is `ending` the work."""
        first = ending
        for kind in filter(self.has, _SAFEST_FIRST):
            try:
                if self.instruments[kind].is_open:
                    action(self.instruments[kind])
            except BaseException as error:
                first = first or error
                note = f"The {kind} could not be left safe: check it by hand."
                if kind in ("source", "dmd") and note not in getattr(first, "__notes__", []):
                    first.add_note(note)
        if first is not None and first is not ending:
            raise first
