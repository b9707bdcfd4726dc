"""Working through a run's schedule: stepping in software, or in blocks that the DMD times."""

import math
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from calibration.bucket.schedule import PROBE_COUNT, build_step_order
from calibration.patterns import Codes, chunked
from drivers import Mirrors, Reading, ReadingLostError, Sensor
from labapp.acquisition import guards
from labapp.acquisition.filing import one_behind
from labapp.acquisition.meter import Meter
from labapp.acquisition.recorder import Recorder
from labapp.bench.bench import Bench, Cells
from labapp.bench.config import AcquisitionSettings
from labapp.formats.run_layout import Role
from labapp.formats.run_writer import RunPlan, check_limits

Report = Callable[[int, int], None]
Schedule = NDArray[np.int32]

_BLOCK_BYTES = 64 << 20
_BLOCK_S = 20.0
"""The most work that a kill or a missed trigger can cost."""
_GRACE_S = 0.5
_CLEAN_BLOCKS_TO_GROW = 3

_REFERENCE_PERIOD_S = 1.0
_DENSEST_REFERENCES = 4
SPARSEST_REFERENCES = 64
"""Patterns between two references. They add from a sixty-fourth to a quarter to a run's time."""


def plan_run(codes: Codes, meter: Meter, settings: AcquisitionSettings, reference_every: int) -> RunPlan:
    """Unless `reference_every` is 0, references and monitor groups go between the apertures, never inside one."""
    patterns_per_aperture = len(codes.weights)
    pattern_count = codes.count * patterns_per_aperture
    check_limits(codes, pattern_count * settings.averages)
    order = np.arange(pattern_count, dtype=np.int32)
    helpers: tuple[Role, ...] = ()
    if reference_every:
        helpers = (Role.ALL_ON, Role.ALL_OFF, *[Role.PROBE] * PROBE_COUNT)
        reference_interval = max(1, reference_every // patterns_per_aperture) * patterns_per_aperture
        order = build_step_order(pattern_count, reference_interval)
        check_limits(codes, len(order) * settings.averages)
    schedule = order.repeat(settings.averages)
    return RunPlan(codes, schedule, settings.darks, meter.stored_shape, meter.stored_dtype, helpers)


def reference_spacing(bench: Bench, meter: Meter, codes: Codes, averages: int) -> int:
    """How many patterns fit between two references that follow the lamp, at the sensor's present exposure."""
    if longest_block(bench, meter.sensor):
        pattern_s = averages * meter.sensor.trigger_period_ms / 1000
    else:
        # Uploads, settling and discarded readings can take several times the exposure, so a step is timed.
        started_s = bench.host.clock.now_s()
        bench.show_uniform(on=False)
        shown_s = bench.host.clock.now_s()
        meter.read()
        pattern_s = shown_s - started_s + averages * (bench.host.clock.now_s() - shown_s)
    if pattern_s * SPARSEST_REFERENCES <= _REFERENCE_PERIOD_S or has_complements(codes):
        return SPARSEST_REFERENCES
    return max(_DENSEST_REFERENCES, int(_REFERENCE_PERIOD_S / pattern_s))


def has_complements(codes: Codes) -> bool:
    """Whether each aperture is two patterns that add up to all-on, and so follow the lamp by themselves."""
    return len(codes.weights) == 2 and all((chunk[::2] != chunk[1::2]).all() for chunk in codes.chunks())


def take_scheduled(recorder: Recorder, report: Report, count: int | None = None, *, stepped: bool = False) -> None:
    """Take the schedule's next `count` frames, or all the rest; `stepped` leaves a trigger cable unused."""
    frames = recorder.writer.frames
    schedule: Schedule = frames.schedule(slice(None if count is None else frames.done + count))
    report(frames.done, frames.total)
    if not stepped and (longest := longest_block(recorder.bench, recorder.meter.sensor)):
        _take_blocks(recorder, schedule, longest, report)
    else:
        _take_steps(recorder, schedule, report)


def longest_block(bench: Bench, sensor: Sensor) -> int:
    """How many patterns to play at a time; 0 where they have to be stepped in software."""
    if bench.config.system != "spc" or not bench.sees_the_dmd(sensor) or not sensor.block_limit:
        return 0
    in_time = int(1000 * _BLOCK_S / max(sensor.trigger_period_ms, 1e-3))
    in_memory = _BLOCK_BYTES // (math.prod(sensor.shape) * sensor.dtype.itemsize)
    return min(bench.dmd.sequence_limit, sensor.block_limit, max(1, min(in_time, in_memory)))


def _take_steps(recorder: Recorder, schedule: Schedule, report: Report) -> None:
    frames, shown = recorder.writer.frames, None
    with one_behind() as start_filing:
        for filed, (pattern, cells) in enumerate(_with_cells(recorder, schedule[frames.done :]), frames.done):
            if pattern != shown:
                recorder.bench.show(cells)
                shown = pattern
            start_filing(recorder.read_shown(pattern))
            report(filed, frames.total)
    report(frames.done, frames.total)


class _SpuriousTriggerError(ReadingLostError):
    """The guards of a block show that its readings lag its patterns."""


def _take_blocks(recorder: Recorder, schedule: Schedule, longest: int, report: Report) -> None:
    frames, sensor = recorder.writer.frames, recorder.meter.sensor
    device_limit = min(recorder.bench.dmd.sequence_limit, sensor.block_limit)
    if can_guard := device_limit >= 3 * guards.EXTRA_COUNT:
        longest = min(longest, device_limit - guards.EXTRA_COUNT)
    length, clean_blocks, retried, is_guarded = longest, 0, False, can_guard
    while frames.done < len(schedule):
        block = schedule[frames.done : frames.done + length]
        lead_in = int(schedule[max(frames.done - 1, 0)]) if is_guarded else None
        tries = recorder.meter.retries + 1 if len(block) == 1 else min(recorder.meter.retries + 1, 2)
        lost = _take_block(recorder, block, lead_in, tries, retried)
        retried, is_spurious = lost is not None, isinstance(lost, _SpuriousTriggerError)
        if retried and len(block) == 1 and (is_spurious or not is_guarded):
            cause = "took a spurious trigger" if is_spurious else "missed a lone trigger pulse"
            raise ReadingLostError(
                f"The {sensor.kind} {cause} {tries} times in a row. {lost} With no cable, "
                f"turn triggering off in the [{sensor.kind}] table, and the patterns are stepped in software."
            ) from lost
        clean_blocks = 0 if retried else clean_blocks + 1
        if retried:
            length = max(1, len(block) // 4)
            # Once missed pulses have shrunk a block to one pattern, guards would only add pulses to miss.
            is_guarded = can_guard and (length > 1 or is_spurious)
        elif clean_blocks >= _CLEAN_BLOCKS_TO_GROW:
            length, clean_blocks, is_guarded = min(2 * length, longest), 0, can_guard
        report(frames.done, frames.total)


def _take_block(
    recorder: Recorder, block: Schedule, lead_in: int | None, tries: int, retried: bool
) -> ReadingLostError | None:
    """Store the readings of `block`, or return the last error of its `tries`. A `lead_in` of None omits the guards."""
    bench, lost = recorder.bench, None
    first, extra_count = (0, 0) if lead_in is None else (guards.LEAD_IN_COUNT, guards.EXTRA_COUNT)
    for attempt in range(tries):
        if not attempt or lead_in is not None:  # The test of the guards replaces the loaded sequence.
            patterns = _placed(recorder, np.insert(block, 0, [lead_in or 0] * first))
            guard_patterns = _place_uniform_patterns(bench, guards.GUARD_STATES[:extra_count])
            bench.dmd.load(chain(patterns, guard_patterns), len(block) + extra_count)
        try:
            readings, clock_s = play_block(bench, recorder.meter, len(block) + extra_count)
            if lead_in is not None and _is_misaligned(recorder, readings):
                raise _SpuriousTriggerError(
                    "Its readings lag their patterns. Shield and terminate the trigger cable, and check its edge."
                )
        except ReadingLostError as error:
            lost = error
        else:
            payload = slice(first, first + len(block))
            recorder.file_block(readings[payload], block, clock_s[payload], retried or attempt > 0)
            return None
    return lost


def _is_misaligned(recorder: Recorder, readings: Reading) -> bool:
    """Guards that look wrong are played alone. If they show nothing then either, the quality gate finds the cause."""
    if guards.are_guards_aligned(readings):
        return False
    bench, states = recorder.bench, (False,) * guards.LEAD_IN_COUNT + guards.GUARD_STATES
    bench.dmd.load(_place_uniform_patterns(bench, states), len(states))
    contrasts = [guards.measure_guard_contrast(play_block(bench, recorder.meter, len(states))[0]) for _ in range(3)]
    contrast = float(np.median(contrasts))
    return contrast > 0 and not guards.are_guards_aligned(readings, contrast)


def _place_uniform_patterns(bench: Bench, states: tuple[bool, ...]) -> Iterator[Mirrors]:
    return (bench.place(np.full(bench.config.aperture.size, is_on)) for is_on in states)


def play_block(bench: Bench, meter: Meter, count: int) -> tuple[Reading, NDArray[np.float64]]:
    """One pass through the `count` loaded patterns: all of the readings with their times on the clock, or none."""
    meter.sensor.arm(count)
    period_s = bench.dmd.play(meter.sensor.trigger_period_ms) / 1000
    started_s, duration_s = bench.host.clock.now_s(), count * period_s
    try:
        readings = meter.read_block(1.05 * duration_s + _GRACE_S)
    except ReadingLostError:
        # A sensor may give up early. Armed again now, it would count this pass's last pulses as the next one's first.
        bench.host.wait(started_s + 1.01 * duration_s - bench.host.clock.now_s())
        raise
    return readings, started_s + period_s * np.arange(count)


def _placed(recorder: Recorder, block: Schedule) -> Iterator[Mirrors]:
    return (recorder.bench.place(cells) for _, cells in _with_cells(recorder, block))


def _with_cells(recorder: Recorder, schedule: Schedule) -> Iterator[tuple[int, Cells]]:
    """Patterns come from the run itself, so what is shown is what is stored, in a resumed run too."""
    for part in chunked(len(schedule), math.prod(recorder.bench.config.aperture.size)):
        patterns = np.unique(schedule[part])
        cells: dict[int, Cells] = {}
        for stretch in np.split(patterns, np.flatnonzero(np.diff(patterns) > 1) + 1):
            cells.update(
                zip(stretch.tolist(), recorder.writer.patterns(slice(stretch[0], stretch[-1] + 1)), strict=True)
            )
        for pattern in schedule[part].tolist():
            yield pattern, cells[pattern]
