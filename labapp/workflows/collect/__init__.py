"""The guided run that gathers snapshots together with their truth, for fine-tuning."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from labapp.acquisition.recorder import check_size
from labapp.bench import Bench
from labapp.errors import LabappError
from labapp.formats.calibration import Calibration, read_calibration
from labapp.formats.collection import INDEX, Collection, is_collection, read_collection
from labapp.formats.labels import Labels, read_labels
from labapp.formats.locks import claim_output
from labapp.formats.output import PathLike, check_output
from labapp.formats.readings import MAX_REGIONS, RegionLike, as_regions
from labapp.progress import OnProgress, reporter
from labapp.workflows.capture import Apertures, chosen_codes, in_place_of_its_note
from labapp.workflows.collect.scenes import Collector, Wanted

MAX_SCENES = 10_000


@dataclass(frozen=True)
class Collected:
    folder: Path
    collection: Collection
    added: int
    notes: tuple[str, ...]
    """What the operator should know: scenes that moved and were taken again, and a ghost that was taken out."""


def collect(
    bench: Bench,
    apertures: Apertures,
    folder: PathLike,
    *,
    calibration: PathLike | Calibration | None = None,
    scenes: int | None = None,
    labels: Labels | None = None,
    reference: bool = True,
    readings: int = 0,
    regions: Sequence[RegionLike] = (),
    scan_averages: int | None = None,
    seed: int = 0,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Collected:
    """Ask for `scenes` more scenes, and keep each one's snapshots through `apertures` and its truth in `folder`.

    The truth is a `reference` cube, from a slit scan or a full Hadamard set, and the spectrometer's reflectance of
    `regions`, or of as many `readings` as are wanted at places chosen in each scene. With `labels` there is one scene
    for each, and the label is all the truth. A scene that moves meanwhile is taken again. After an interruption, the
    same call, or one with neither `scenes` nor `labels`, takes the scenes that are left.
    """
    folder, fitted = Path(folder).absolute(), None if calibration is None else read_calibration(calibration)
    with claim_output(folder):
        collection = _with_request(_opened(bench, folder), _request(scenes, labels))
        bench.instrument("dmd")
        codes, _ = chosen_codes(apertures, bench, seed)
        check_size(bench, codes)
        is_labelled = collection.request[0] is not None
        places = as_regions(regions, bench.config.aperture.size)
        wanted = Wanted(apertures, codes, seed, reference and not is_labelled, readings, places, scan_averages)
        _require_possible(bench, wanted, fitted, is_labelled)
        collector = Collector(bench, folder, wanted, fitted, progress, cancel)
        return _take_scenes(collector, collection, folder, reporter("Collecting", progress, cancel))


def _take_scenes(
    collector: Collector, collection: Collection, folder: Path, report: Callable[[int, int], None]
) -> Collected:
    collection.write(folder / INDEX, overwrite=True, indent=2)
    count = collection.left
    try:
        report(0, count)
        collector.take_white()
        for done, label in enumerate(collection.request[-count:], 1):
            entry = collector.take_scene(len(collection.scenes), label, f"{done} of {count}")
            longer = collection.model_copy(update={"scenes": (*collection.scenes, entry), "left": count - done})
            longer.write(folder / INDEX, overwrite=True, indent=2)
            collection = longer
            report(done, count)
    except BaseException as error:
        advice = " Run the same command again to go on." if collection.left else ""
        in_place_of_its_note(error, f"{folder} keeps {len(collection.scenes)} scenes.{advice}")
        raise
    return Collected(folder, collection, count, tuple(collector.notes))


def _request(scenes: int | None, labels: Labels | None) -> tuple[int | None, ...]:
    listed = None if labels is None else read_labels(labels)
    count = scenes if listed is None else len(listed)
    if scenes not in (None, count):
        raise LabappError(f"There are {count} labels for {scenes} scenes. Leave out --scenes: each label is a scene.")
    if count is not None and not 1 <= count <= MAX_SCENES:
        raise LabappError(f"Cannot collect {count} scenes. Ask for 1 to {MAX_SCENES}.")
    return (None,) * (count or 0) if listed is None else tuple(listed)


def _opened(bench: Bench, folder: Path) -> Collection:
    if is_collection(folder):
        collection = read_collection(folder)
        kinds = ("dmd", bench.sensor_kind)
        collection.fingerprint.require_same(bench.fingerprint, folder, "Collect into another folder.", kinds)
        return collection
    if folder.is_file() or any(folder.glob("scene-*")) or any(folder.glob("white-*")):
        raise LabappError(f"{folder} is not a collection, and is in the way of one. Choose a new folder.")
    check_output(folder / INDEX)
    return Collection(fingerprint=bench.fingerprint, simulated=bench.simulated)


def _with_request(collection: Collection, request: tuple[int | None, ...]) -> Collection:
    if collection.left and request in ((), collection.request):
        return collection
    if not request:
        raise LabappError("Say how many scenes to add with --scenes N, or give their --labels.")
    return collection.model_copy(update={"request": request, "left": len(request)})


def _require_possible(bench: Bench, wanted: Wanted, calibration: Calibration | None, is_labelled: bool) -> None:
    if not 0 <= wanted.readings <= MAX_REGIONS:
        raise LabappError(f"Cannot take {wanted.readings} readings of a scene. Ask for 0 to {MAX_REGIONS}.")
    if wanted.scan_averages is not None and not 1 <= wanted.scan_averages <= 100:
        raise LabappError(f"Cannot average {wanted.scan_averages} frames of a scan. Ask for 1 to 100.")
    if wanted.readings and wanted.regions:
        raise LabappError("Give --region for places of your own, or --readings to have them chosen, but not both.")
    if wanted.has_readings:
        if is_labelled or bench.config.system != "cassi":
            raise LabappError("Readings of regions teach a CASSI's decoder only. Leave out --readings and --region.")
        bench.instrument("spectrometer")
    if calibration is not None:
        calibration.require_for_bench(bench)
    elif wanted.reference or wanted.has_readings:
        raise LabappError("A reference or readings need --calibration, which 'labapp calibrate' makes.")
