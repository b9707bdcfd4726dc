"""A picture from another lab's single-pixel camera: the University of Arizona's, which measures blocks of 33x33 cells.

The data are those of ReconNet (Kulkarni, Lohit, Turaga, Kerviche and Ashok, CVPR 2016). Give the folder that holds
them and a picture's name: python single_pixel_blocks.py arizona cameraman
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

from calibration.decoders import tv
from calibration.sensing import SinglePixel

folder, name = Path(sys.argv[1]), sys.argv[2]
codes = loadmat(folder / "phi_0_10_1089.mat")["phi"].reshape(-1, 33, 33).transpose(0, 2, 1)  # MATLAB's order.
readings = loadmat(folder / f"{name}_cs_meas_0_10.mat")["cs_meas_0_10"]  # (block, shot)
across, up = (loadmat(folder / f"{axis}_blk_ind.mat")[f"{axis}_blk_ind"][0].astype(int) for axis in "xy")

blocks = tv(SinglePixel(codes), readings[:, :, None]).numpy()[:, 0]  # Every block at once, as a batch.

tiles = np.zeros((24, 36, 33, 33))
tiles[24 - up, across - 1] = blocks
picture = np.rot90(np.block([list(row) for row in tiles]))[198:462, 297:561]
grey = np.interp(picture, np.percentile(picture, [1, 99]), [0, 255])
Image.fromarray(grey.astype(np.uint8)).save(f"{name}.png")
