"""The pretrained decoder and TV on the ten KAIST scenes, with the protocol of TSA-Net and MST.

That is TSA-Net's grey mask, a step of 2, no noise, and PSNR for a data range of 1 as the mean over bands. The scenes
(Choi, Jeon, Nam, Gutierrez and Kim, 2017) are an 8-bit recovered copy. No decoder was trained on them or on the mask.
"""

from functools import partial

import numpy as np
import torch

import labapp
from benchmarks.scenes import DATASETS, simulation_masks, with_noise
from calibration.decoders import tv
from calibration.networks.decoding import decode
from calibration.sensing import TextbookCassi

BAND_COUNT, STEP, SCENE_COUNT = 28, 2, 10
CONDITIONS = (("grey", None), ("grey", 30), ("binary", 40))
"""The mask and the SNR in dB. The first is the benchmark."""


def load_kaist_scene(number):
    with np.load(DATASETS / "kaist" / f"scene{number:02}.npz") as file:
        cube = (file["cube"] + 0.5) / 256 * file["peak"]
    return np.ascontiguousarray(np.moveaxis(cube, -1, 0), np.float32)


def compute_psnr_db(estimate, cube):
    return np.mean(-10 * np.log10(np.mean((np.asarray(estimate) - cube) ** 2, axis=(1, 2))))


def main():
    cubes, masks = [load_kaist_scene(number + 1) for number in range(SCENE_COUNT)], simulation_masks()
    decoders = {"learned": partial(decode, labapp.read_decoder("learned").network, closing=True), "tv": tv}
    for mask_name, snr_db in CONDITIONS:
        operator = TextbookCassi(masks[mask_name][None], BAND_COUNT, STEP)
        for name, decoder in decoders.items():
            scores = [
                compute_psnr_db(decoder(operator, with_noise(operator(cube).numpy(), snr_db)), cube) for cube in cubes
            ]
            print(f"{mask_name} mask, SNR {snr_db}, {name}: {np.mean(scores):.2f} dB", np.round(scores, 1), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
