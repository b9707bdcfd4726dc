"""Published measurements from real benches: hidden pixels of each decoder, and pictures to look at.

`--pictures FOLDER` saves them, and `--gap-tv` adds that baseline, which takes about a minute a snapshot.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import labapp
from benchmarks.baselines import gap_tv
from benchmarks.scenes import DATA
from calibration.colour import true_colour
from calibration.decoders import tv
from calibration.metrics import relative_residual
from calibration.networks.decoding import decode
from calibration.sensing import SinglePixel, TextbookCassi
from labapp.formats.pictures import write_png

STEP = 2
# The variable that holds a bench's snapshot, and its first, middle and last band centres in nm, from its makers.
BENCHES = {"tsa": ("meas_real", (453.5, 526.0, 648.0)), "smem": ("meas", (454.4, 527.4, 649.3))}


def snapshots():
    """The name, frame, mask and approximate wavelengths of each CASSI snapshot."""
    for bench, (variable, centres_nm) in BENCHES.items():
        folder = DATA / "cassi_real" / bench
        mask = loadmat(folder / "mask.mat")["mask"]
        for path in sorted(path for path in folder.glob("*.mat") if not path.name.startswith("mask")):
            frame = loadmat(path)[variable]
            bands = (frame.shape[1] - mask.shape[1]) // STEP + 1
            wavelengths_nm = np.polyval(np.polyfit([0, 0.5, 1], centres_nm, 2), np.linspace(0, 1, bands))
            yield f"{bench}_{path.stem}", frame, mask, wavelengths_nm


def arizona_picture(name):
    """The Arizona bench measures every 33x33 block with the same 109 patterns, so the blocks are one batch."""
    folder = DATA / "spc_real" / "arizona"
    patterns = loadmat(folder / "phi_0_10_1089.mat")["phi"].reshape(-1, 33, 33).swapaxes(1, 2)
    measured = loadmat(folder / f"{name}_cs_meas_0_10.mat")["cs_meas_0_10"]
    blocks = tv(SinglePixel(patterns), measured[..., None]).numpy()[:, 0]
    x, y = (loadmat(folder / f"{axis}_blk_ind.mat")[f"{axis}_blk_ind"][0].astype(int) for axis in "xy")
    mosaic = np.zeros((24, 33, 36, 33))
    mosaic[24 - y, :, x - 1] = blocks
    return np.rot90(mosaic.reshape(24 * 33, 36 * 33))[198:462, 297:561]


def main(folder, with_gap_tv):
    pictures, network = {}, labapp.read_decoder("learned").network
    for name, frame, mask, wavelengths_nm in snapshots():
        operator = TextbookCassi(mask[None], len(wavelengths_nm), STEP)
        hidden = np.random.default_rng(0).random(frame.shape) < 0.05
        cubes = {
            "TV": tv(operator, frame[None], ~hidden, wavelengths_nm=wavelengths_nm),
            "learned": decode(network, operator, frame[None], ~hidden, wavelengths_nm, closing=True),
            "learned without closing": decode(network, operator, frame[None], ~hidden, wavelengths_nm),
        }
        if with_gap_tv:
            # GAP-TV's weight is tuned for cubes with a peak of 1, which the frame is scaled to give.
            scale = operator(np.ones(operator.cube_shape)).max().item() / frame.max()
            cubes["GAP-TV"] = gap_tv(frame * scale, mask, len(wavelengths_nm), STEP, usable=~hidden) / scale
        errors = (f"{kind} {relative_residual(operator(cube)[0], frame, hidden):.2%}" for kind, cube in cubes.items())
        print(f"{name}: hidden pixels off by", ", ".join(errors), flush=True)
        pictures[name] = np.hstack([true_colour(np.asarray(cube), wavelengths_nm) for cube in cubes.values()])
    for name in "Parrots", "barbara", "cameraman", "foreman", "house":
        picture = arizona_picture(name)
        pictures[f"arizona_{name}"] = np.interp(picture, np.percentile(picture, [0.5, 99.5]), [0, 255]).astype(np.uint8)
    if folder is not None:
        for name, picture in pictures.items():
            write_png(picture, Path(folder, f"{name}.png"), overwrite=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures")
    parser.add_argument("--gap-tv", action="store_true")
    options = parser.parse_args()
    main(options.pictures, options.gap_tv)
