"""Self-supervised fine-tuning on published real snapshots, scored on others of the same bench that it never saw."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import labapp
from benchmarks.real_snapshots import STEP, snapshots
from calibration.colour import true_colour
from calibration.metrics import relative_residual
from calibration.sensing import TextbookCassi
from labapp.formats.pictures import write_png

UNSEEN = ("tsa_scene1", "tsa_scene5", "smem_fern_root", "smem_resolution_target")


def main(options, folder):
    for bench in options.benches:
        own = [each for each in snapshots() if each[0].startswith(bench)]
        _, _, mask, wavelengths_nm = own[0]
        optics = {"mask": mask, "step": STEP, "wavelengths": wavelengths_nm}
        frames = [frame for name, frame, *_ in own if name not in UNSEEN]
        tuned = labapp.finetune(frames, folder / f"{bench}.safetensors", steps=options.steps, **optics)
        operator = TextbookCassi(mask[None], len(wavelengths_nm), STEP)
        for name, frame, *_ in (each for each in own if each[0] in UNSEEN):
            is_hidden = np.random.default_rng(1).random(frame.shape) < 0.05
            seen = np.where(is_hidden, np.nan, frame)
            cubes = [labapp.reconstruct(seen, decoder=each, **optics).cube.data for each in ("learned", tuned.decoder)]
            before, after = (relative_residual(operator(cube)[0], frame, is_hidden) for cube in cubes)
            print(f"{name}: hidden pixels off by {before:.2%}, then {after:.2%} ({tuned.seconds:.0f} s)", flush=True)
            if options.pictures:
                both = np.hstack([true_colour(cube, wavelengths_nm) for cube in cubes])
                write_png(both, Path(options.pictures, f"{name}.png"), overwrite=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--benches", nargs="+", default=["tsa", "smem"])
    parser.add_argument("--pictures", metavar="FOLDER", help="before and after, side by side")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
