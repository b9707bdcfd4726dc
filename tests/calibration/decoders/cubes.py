import numpy as np


def patches(bands, rows, columns):
    """Shaded rectangles with smooth spectra on a dim ground, with a peak of 1."""
    rng = np.random.default_rng(0)
    position = np.linspace(0, 1, bands)[:, None, None]
    cube = np.full((bands, rows, columns), 0.1)
    for top, left, centre in rng.random((7, 3)):
        top, left = int(top * rows * 0.7), int(left * columns * 0.7)
        cube[:, top : top + rows // 3, left : left + columns // 3] = 0.2 + np.exp(-8 * (position - centre) ** 2)
    cube *= np.linspace(0.6, 1, rows)[:, None]
    return (cube / cube.max()).astype(np.float32)
