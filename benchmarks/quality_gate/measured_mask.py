"""Simulated snapshots with a measured mask, as `reconstruct --mask` takes them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

import labapp
from benchmarks.quality_gate.outcome import Outcome
from benchmarks.quality_gate.scenes import KINDS, choose_scene, generate_scene
from benchmarks.scenes import with_noise
from calibration.metrics import psnr_db
from calibration.sensing import TextbookCassi


@dataclass
class Snapshot:
    rng: np.random.Generator
    truth: np.ndarray
    mask: np.ndarray
    frame: np.ndarray
    step: int

    def reconstruct(self, **changes):
        arguments = {"source": self.frame, "mask": self.mask, "step": self.step, "bands": len(self.truth)} | changes
        return labapp.reconstruct(**arguments).cube.data

    def score_db(self, **changes):
        """Cells that the cube marks as not measured are taken from the healthy cube, so they count for neither."""
        if np.isnan(cube := self.reconstruct(**changes)).any():
            cube = np.where(np.isnan(cube), self.reconstruct(find_drift=False, force=True), cube)
        return psnr_db(cube, self.truth)

    def shift_masks(self, step):
        """One mask for each band, as the camera would see it."""
        operator = TextbookCassi(self.mask[None], len(self.truth), step)
        bands = np.eye(len(self.truth), dtype=np.float32)[:, :, None, None] * np.ones_like(self.mask)
        return operator(bands)[:, 0].numpy()


def generate_mask(rng, side, is_grey):
    """Binary, or blurred cells of 2x2 pixels as a camera records them."""
    if not is_grey:
        return (rng.random((side, side)) < 0.5).astype(np.float32)
    cells = np.kron(rng.random((side // 2, side // 2)) < 0.5, np.ones((2, 2), np.float32))
    return ndimage.gaussian_filter(cells, 0.7)


def simulate_snapshot(seed, scene_kind=None, snr_db=None):
    rng = np.random.default_rng(seed)
    side, band_count = rng.choice([48, 64, 96]), rng.choice([12, 24, 28])
    scene = choose_scene((side, side), seed) if scene_kind is None else generate_scene(scene_kind, (side, side), seed)
    truth = np.tensordot(scene.band_shares(np.linspace(450, 650, band_count)), scene.reflectance, 1).astype(np.float32)
    mask = generate_mask(rng, side, rng.random() < 0.5)
    frame = TextbookCassi(mask[None], band_count, 2)(truth)[0].numpy()
    return Snapshot(rng, truth, mask, with_noise(frame, snr_db or rng.choice([30, 40, 60]), seed), 2)


def run_faulty_case(inject, seed, directory):
    snapshot = simulate_snapshot(seed)
    healthy_db = snapshot.score_db(find_drift=False, force=True)
    try:
        return Outcome(loss_db=healthy_db - inject(snapshot))
    except labapp.LabappError as error:
        return Outcome(str(error))


def unrelated_mask(snapshot):
    return snapshot.score_db(mask=generate_mask(snapshot.rng, len(snapshot.mask), snapshot.rng.random() < 0.5))


def inverted_mask(snapshot):
    return snapshot.score_db(mask=1 - snapshot.mask)


def reoriented_mask(snapshot):
    mask = snapshot.mask
    return snapshot.score_db(mask=(mask.T, mask[::-1], mask[:, ::-1], np.rot90(mask))[snapshot.rng.integers(4)])


def shifted_mask(snapshot):
    shift = snapshot.rng.choice([-5, -3, -2, -1, 1, 2, 3, 5])
    return snapshot.score_db(mask=np.roll(snapshot.mask, shift, snapshot.rng.integers(2)))


def wrong_step(snapshot):
    """A mask of 2x2 cells hardly shows the step. Its cube has twice the bands, and is scored with them binned."""
    cube = labapp.reconstruct(snapshot.frame, mask=snapshot.mask, step=1).cube.data
    return psnr_db(ndimage.correlate1d(cube, [0.5, 1, 0.5], axis=0, mode="constant")[::2], snapshot.truth)


def reversed_step_of_mask_cube(snapshot):
    return snapshot.score_db(mask=snapshot.shift_masks(snapshot.step), step=-snapshot.step)


def cropped_snapshot(snapshot):
    return snapshot.score_db(source=snapshot.frame[:, : len(snapshot.mask)], bands=None)


def run_saturation_case(seed, directory):
    """The reference is the same snapshot with its clipped pixels marked as NaN."""
    snapshot = simulate_snapshot(seed)
    ceiling = np.quantile(snapshot.frame, 1 - snapshot.rng.uniform(0.01, 0.45))
    try:
        clipped_db = snapshot.score_db(source=np.minimum(snapshot.frame, ceiling))
    except labapp.LabappError as error:
        return Outcome(str(error))
    marked = np.where(snapshot.frame >= ceiling, np.nan, snapshot.frame)
    return Outcome(loss_db=snapshot.score_db(source=marked, find_drift=False, force=True) - clipped_db)


def run_healthy_case(scene_kind, snr_db, seed, directory):
    snapshot = simulate_snapshot(seed, scene_kind, snr_db)
    try:
        return Outcome(loss_db=snapshot.score_db(find_drift=False, force=True) - snapshot.score_db())
    except labapp.LabappError as error:
        return Outcome(str(error))


FAULTS = (
    unrelated_mask,
    inverted_mask,
    reoriented_mask,
    shifted_mask,
    wrong_step,
    reversed_step_of_mask_cube,
    cropped_snapshot,
)
FAULTY_CASES = {fault.__name__.replace("_", " "): partial(run_faulty_case, fault) for fault in FAULTS}
FAULTY_CASES["saturated snapshot"] = run_saturation_case
HEALTHY_CASES = {kind: partial(run_healthy_case, kind, None) for kind in KINDS}
HEALTHY_CASES["15 dB SNR"] = partial(run_healthy_case, None, 15)
