"""Finding a shift that was put into the real TSA mask, from a real snapshot alone.

The published mask is itself a little off its snapshots, so the shift is counted from where it is found unshifted.
"""

import numpy as np
from scipy import ndimage

from benchmarks.real_snapshots import STEP, snapshots
from calibration.decoders import find_drift
from calibration.sensing import TextbookCassi

SHIFTS = [(0.4, -0.7), (-1.2, 0.9)]

if __name__ == "__main__":
    for name, frame, mask, wavelengths_nm in snapshots():
        if name.startswith("tsa"):
            masks = [mask, *(ndimage.shift(mask, shift, mode="nearest") for shift in SHIFTS)]
            operators = (TextbookCassi(each[None], len(wavelengths_nm), STEP) for each in masks)
            own, *found = (np.array(find_drift(operator, frame[None])[:2]) for operator in operators)
            miss = np.hypot(*(own - np.array(found) - SHIFTS).T).max()
            print(f"{name}: found to {miss:.3f} pixel; as published it is {own.round(2)} off", flush=True)
