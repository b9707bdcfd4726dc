"""Taking the frames that calibrate a CASSI."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from calibration.fitting.sweep import Step
from calibration.photometry import find_clipping_level, peak_without_hot_pixels
from drivers import Line, Reading
from labapp.acquisition.exposure import TARGET_SHARE
from labapp.acquisition.recorder import Recorder
from labapp.acquisition.spectra import SpectrumSeries
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.run import Run

MOST_TRIES = 6
"""For the exposure in each light. A frame that is well enough exposed is kept, so most lights need one."""
_LONGEST_MS = 20_000.0
_MAX_LEVEL_CHANGE = 0.02
_RESUME_SPARE_FRAMES = 16
"""For the frames of the interrupted light, and for trials of the exposure."""


@dataclass(frozen=True)
class SweepHistory:
    """What an interrupted sweep holds. It is read before the file is opened for writing."""

    entries: dict[int, np.void]
    """The last log entry of each pattern that has a frame."""
    first_dark: Reading | None
    first_frame: Reading | None
    """Of pattern 0."""

    @classmethod
    def from_run(cls, run: Run) -> Self:
        indices = np.flatnonzero(run.log["pattern"] == 0)
        return cls(
            {int(entry["pattern"]): entry for entry in run.log},
            run.raw_darks()[0] if len(run.dark_log) else None,
            run.raw_frames(slice(indices[-1], indices[-1] + 1))[0] if len(indices) else None,
        )

    def get_line(self, index: int) -> Line | None:
        entry = self.entries[index]
        is_lamp = np.isnan(entry["wavelength_nm"])
        return None if is_lamp else Line(float(entry["wavelength_nm"]), float(entry["bandwidth_nm"]))

    def get_exposure_ms(self, index: int) -> float:
        return float(np.nan_to_num(self.entries[index]["exposure_ms"], nan=1.0))


def assess_exposure(frame: Reading, bias: float, full_scale: float) -> tuple[bool, float]:
    """Return whether `frame` is exposed well enough to keep, and the factor that would make its exposure ideal."""
    fraction = (peak_without_hot_pixels(frame) - bias) / (full_scale - bias)
    return 0.25 < fraction <= 0.98, 0.15 if fraction > 0.98 else TARGET_SHARE / max(fraction, 0.02)


class Exposer:
    """Takes frames in one light after another, and guesses each light's exposure from those before it."""

    def __init__(self, recorder: Recorder, first_dark: Reading | None = None) -> None:
        self._recorder, self._camera = recorder, recorder.meter.sensor
        self._ideal_ms: dict[float, float] = {}
        self._longest_ms = 0.0
        self._clipping_level = self._camera.full_scale
        dark = recorder.take_darks(1) if first_dark is None else first_dark
        recorder.meter.learn_hot_pixels(dark)
        self.bias = float(np.median(dark))

    def restore_exposure(self, line: Line | None, exposure_ms: float) -> None:
        """Note the exposure of a light whose frames were taken before an interruption."""
        self._longest_ms = max(self._longest_ms, exposure_ms)
        if line is not None:
            self._ideal_ms[line.wavelength_nm] = exposure_ms

    @property
    def exposure_ms(self) -> float:
        return self._camera.exposure_ms or 1.0

    def first_frame(self, pattern: int, line: Line | None) -> None:
        """Take frames until one is usable in this light. The camera is left at the ideal exposure."""
        self._expose(self._guess_ms(line))
        for _ in range(MOST_TRIES):
            frame, exposure_ms = self._recorder.take_frame(pattern, line), self.exposure_ms
            self._update_clipping_level(frame)
            is_usable, factor = assess_exposure(frame, self.bias, self._clipping_level)
            self._expose(exposure_ms * factor)
            if is_usable or np.isclose(self.exposure_ms, exposure_ms, rtol=0.02):
                break
        self._longest_ms = max(self._longest_ms, exposure_ms)
        if line is not None:
            self._ideal_ms[line.wavelength_nm] = self.exposure_ms

    def take_frame(self, pattern: int, line: Line | None) -> None:
        frame = self._recorder.take_frame(pattern, line)
        self._longest_ms = max(self._longest_ms, self.exposure_ms)
        if self._update_clipping_level(frame):
            self.first_frame(pattern, line)

    def _update_clipping_level(self, frame: Reading) -> bool:
        """Return whether `frame` shows that the camera clips lower than assumed so far."""
        previous_level = self._clipping_level
        expected_level = previous_level if frame.max() <= previous_level else self._camera.full_scale
        self._clipping_level = find_clipping_level(frame, expected_level)
        return self._clipping_level < previous_level

    def _guess_ms(self, line: Line | None) -> float:
        if not self._ideal_ms:
            return self.exposure_ms
        known_nm = sorted(self._ideal_ms)
        known_ms = [self._ideal_ms[nm] for nm in known_nm]
        if line is None:
            return 0.5 * known_ms[-1]
        # Past the blue end, lamps and sensors fade fast. A guess that falls short costs less than one that saturates.
        fading = max(known_ms[0] / known_ms[1], 1) if len(known_nm) > 1 and line.wavelength_nm < known_nm[0] else 1
        return 0.8 * fading * float(np.interp(line.wavelength_nm, known_nm, known_ms))

    def _expose(self, wanted_ms: float) -> None:
        self._recorder.set_exposure(min(wanted_ms, _LONGEST_MS))

    def last_dark(self) -> None:
        """At the longest exposure so far. With the first dark it gives the dark at any exposure."""
        self._expose(self._longest_ms)
        self._recorder.take_darks(1)


def take_sweep(
    recorder: Recorder, steps: Sequence[Step], progress: Callable[[int, int], None], history: SweepHistory | None = None
) -> None:
    """The recorder's patterns are those of `steps`. If its run has room for lights, the spectrometer measures each.

    With a `history`, it starts again at the first step of the light that was interrupted.
    """
    history = history or SweepHistory({}, None, None)
    bench, writer, exposer = recorder.bench, recorder.writer, Exposer(recorder, history.first_dark)
    spectra = None if writer.lights is None else SpectrumSeries(bench)
    lines: list[Line | None] = []
    for light, group in groupby(range(len(steps)), lambda index: steps[index].light):
        indices = list(group)
        is_done = indices[-1] + 1 in history.entries
        line = history.get_line(indices[0]) if is_done else None
        # Spectra are stored only at the end, after their darks, so those of finished lights are measured again.
        if not is_done or indices[0] == 0 or spectra is not None:
            selected = _select_light(bench, light)
            line = line if is_done else selected
            if spectra is not None and line not in lines:
                spectra.take(line)
                lines.append(line)
        if is_done:
            exposer.restore_exposure(line, history.get_exposure_ms(indices[-1]))
            if indices[0] == 0:
                _check_resumable(recorder, steps, history, exposer.bias)
            continue
        for index in indices:
            progress(index, len(steps))
            (exposer.first_frame if index == indices[0] else exposer.take_frame)(index, line)
    if writer.darks.done < writer.darks.total:
        exposer.last_dark()
    else:
        bench.darken()
    if spectra is not None and writer.lights is not None:
        for line, counts in list(zip(lines, spectra.finish().values(), strict=True))[writer.lights.done :]:
            recorder.file_light(line, counts)
    progress(len(steps), len(steps))


def _select_light(bench: Bench, light: float | str) -> Line | None:
    line = bench.source.tune(light) if isinstance(light, float) else None
    if line is None:
        bench.source.use_lamp()
    bench.open_shutter()
    return line


def _check_resumable(recorder: Recorder, steps: Sequence[Step], history: SweepHistory, bias: float) -> None:
    """Repeat the first frame, whose light is selected. The fit combines the brightness of frames from both sessions."""
    assert history.first_frame is not None
    frames = recorder.writer.frames
    if frames.total - frames.done < len(steps) - len(history.entries) + _RESUME_SPARE_FRAMES:
        raise LabappError(f"{recorder.writer.path} has no room to be resumed once more. Leave out --resume.")
    recorder.set_exposure(history.get_exposure_ms(0))
    recorder.bench.show(steps[0].pattern)
    before, now = history.first_frame - bias, recorder.meter.read()[0] - bias
    is_bright = before > 0.5 * peak_without_hot_pixels(before)
    if is_bright.any() and abs((ratio := now[is_bright].sum() / before[is_bright].sum()) - 1) > _MAX_LEVEL_CHANGE:
        raise LabappError(
            f"The white target now gives {ratio:.0%} of the light that it did when {recorder.writer.path} was started. "
            "Let the lamp warm up and put the target back, or leave out --resume."
        )
