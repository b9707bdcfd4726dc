"""Published files, and ordinary variants of each kind of file, against values that were got without labapp.

A case is right, refused with a message, misread, or a traceback. Only ambiguous and broken files should be refused.
Plain columns of text that are cut at a line's end are left out: nothing tells them from shorter whole ones.
"""

import gzip
import re
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from PIL import Image

import labapp
from benchmarks.savers import BARE, PAGES, PICTURES, TABLES, TEXTS
from labapp.formats.arrays import read_array, read_matrix
from labapp.formats.frames_folder import read_exposures
from labapp.formats.labels import read_labels
from labapp.formats.wavelengths import parse_wavelengths

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SPECTRUM_FILES = (
    "headerless_comma_separated.csv",
    "headerless_tab.txt",
    "oceanview_maya_comma.txt",
    "oceanview_usb2000plus_spliced.txt",
    "spectrasuite_irradiance_comma.SSIrrad",
    "spectrasuite_jcamp_comma.jdx",
    "spectrasuite_spanish_latin1.txt",
    "spectrasuite_usb2000plus_comma.txt",
)
PUBLISHED_FILES = (
    *(f"spectra/{name}" for name in SPECTRUM_FILES),
    "cassi_real/smem/fern_root.mat",
    "cassi_real/smem/mask.mat",
    "cassi_real/tsa/mask.mat",
    "cassi_real/tsa/scene1.mat",
    "digits/mnist_extra_1250.npz",
    "digits/t10k-images-idx3-ubyte.gz",
    "digits/t10k-labels-idx1-ubyte.gz",
    "formats/H1Shot.mat",
    "formats/H_T=0.3.mat",
    "formats/OSO_FULL.mat",
    "formats/corn-kernel-hyperspectral.hdr",
    "formats/corn-kernel-hyperspectral.raw",
    "formats/lego.mat",
    "formats/matlab_v73_4d.mat",
    "scenes/cave_beads.npz",
    "scenes/cave_watercolors.npz",
    "spc_real/arizona/Parrots.tif",
    "spc_real/arizona/barbara.tif",
    "spc_real/arizona/cameraman.tif",
    "spc_real/arizona/cameraman_cs_meas_0_10.mat",
    "spc_real/arizona/foreman.tif",
    "spc_real/arizona/house.tif",
    "spc_real/arizona/phi_0_10_1089.mat",
    "spc_real/arizona/x_blk_ind.mat",
    "spc_real/polimi/Jaszczak_Haar_4_128x128.mat",
)
"""Of every program and format in the public data, relative to its directory."""
OUTCOMES = ("right", "refused", "misread", "traceback")
SIZE = (24, 32)
_NUMBERS = count()


@dataclass(frozen=True)
class Case:
    group: str
    source: Path | str
    read: Callable
    expected: object
    may_refuse: bool = False

    def outcome(self):
        try:
            found = self.read(self.source)
        except labapp.LabappError as error:
            return "refused", str(error)
        except Exception as error:
            return "traceback", repr(error)
        try:
            labapp.info(self.source)
        except labapp.LabappError:
            pass
        except Exception as error:
            return "traceback", f"info: {error!r}"
        return ("right" if is_same(found, self.expected) else "misread"), ""


def is_same(found, expected):
    """To float32's precision, in which labapp holds pictures."""
    if isinstance(expected, tuple):
        return all(is_same(*pair) for pair in zip(found, expected, strict=True))
    if expected is None or found is None or isinstance(expected, dict):
        return found is expected or (isinstance(expected, dict) and found == expected)
    if scipy.sparse.issparse(expected):
        return found.shape == expected.shape and not (found != expected).nnz
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, rtol=3e-7, atol=0)


def cube(source):
    found = labapp.read_cube(source)
    return found.data, found.wavelengths_nm


def spectrum(source):
    found = labapp.read_spectrum(source)
    return np.column_stack([found.wavelengths_nm, found.values])


def stored(source):
    return read_array(source, axes=0).values


def new_path(folder, name):
    """In a folder of its own, with all that people put into names."""
    place = folder / f"Medición [{next(_NUMBERS)}] (été{'' if sys.platform == 'win32' else ' 12:30'})"
    place.mkdir()
    return place / name


def written(folder, name, content):
    (path := new_path(folder, name)).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def saved(folder, savers, values):
    for name, types, save in savers:
        if values.dtype.name in types.split():
            save(path := new_path(folder, name), values)
            yield path


def resaved(folder, group, values, read, expected):
    """`values` is a picture, or `(page, row, column)`."""
    for path in saved(folder, [*BARE, *(PICTURES if values.ndim == 2 else PAGES)], values):
        is_bare = values.ndim == 3 and path.name in {name for name, _, _ in BARE} | {"big-endian.tif"}
        yield Case(group, path, read, expected, may_refuse=is_bare)
        if is_bare:
            yield Case(group, f"{path}:stack=first", read, expected)
    if values.ndim == 3:
        for path in saved(folder, BARE, np.moveaxis(values, 0, 2)):
            yield Case(group, path, read, expected, may_refuse=True)
            yield Case(group, f"{path}:stack=last", read, expected)


def codes(folder, code):
    """`code` is boolean, a picture or a stack."""
    read = partial(labapp.read_apertures, size=code.shape[-2:])
    stack = code.reshape(-1, *code.shape[-2:])
    for on, dtype in [(1, bool), (1, "u1"), (255, "u1"), (1, "u2"), (65535, "u2"), (1, "i8"), (1, "f4"), (255, "f8")]:
        yield from resaved(folder, "apertures", (code * on).astype(dtype), read, stack)
    for dtype in ("i1", "f8"):
        yield from resaved(folder, "apertures", (2 * code - 1).astype(dtype), read, 2 * stack - 1)


def depths(folder, group, fractions, read):
    """`fractions` run from 0 to 1. A frame keeps its counts, and in the other kinds a full byte or word is 1."""
    for top, dtype in [(255, "u1"), (65535, "u2"), (1, "f4"), (1, "f8")]:
        values = (fractions if top == 1 else np.rint(fractions * top)).astype(dtype)
        expected = values.reshape(-1, *values.shape[-2:]) if group == "frames" else values / top
        yield from resaved(folder, group, values, read, (expected, None) if group == "cubes" else expected)


def texts(folder, group, text, read, expected, name="a.txt"):
    for encode in TEXTS.values():
        yield Case(group, written(folder, name, encode(text)), read, expected)


def tables(folder, group, header, values, read, expected, digits=2):
    rows = [cells for cells in [header] if cells]
    rows += [[cell if isinstance(cell, str) else f"{cell:.{digits}f}" for cell in row] for row in values]
    for join in TABLES.values():
        yield Case(group, written(folder, "a.csv", join(rows)), read, expected)
    yield from texts(folder, group, TABLES["plain"](rows), read, expected, "a.csv")


def sweeps(folder):
    place = new_path(folder, "")
    lines = [("white", "", 12.5, 1), ("450.5", "10.5", 100, 0.75), ("", "", 1250.25, 1)]
    for number in range(3):
        Image.fromarray(np.eye(4, dtype=bool)).save(place / f"p{number}.png")
        Image.fromarray(np.full((5, 6), number, np.uint16)).save(place / f"f{number}.tif")

    def read(path):
        (place / "frames.csv").write_bytes(path.read_bytes())
        exposures, numbers = read_exposures(place), {"white": -1, "dark": 0}
        lights = [numbers.get(each.light, getattr(each.light, "wavelength_nm", None)) for each in exposures]
        pairs = zip(exposures, lights, strict=True)
        return [[each.frame[0, 0], light, each.exposure_ms, each.source_power] for each, light in pairs]

    header = ["pattern", "frame", "wavelength_nm", "bandwidth_nm", "exposure_ms", "source_power"]
    rows = [[f"p{number}.png", f"f{number}.tif", *line] for number, line in enumerate(lines)]
    yield from tables(
        folder, "tables", header, rows, read, [[0, -1, 12.5, 1], [1, 450.5, 100, 0.75], [2, 0, 1250.25, 1]]
    )


def settings(folder):
    bench = '# Étage 2\nsystem = "spc"\n\n[aperture]\nsize = [16, 32]\n\n[acquisition]\nexposure_ms = 2.5\n'
    recipe = '# Étage 2\nbase = "cassi"\nshots = 3\nlearning_rate = 0.002\n'

    def read_bench(path):
        found = labapp.read_bench(path)
        return found.model_dump(mode="json", exclude_unset=True)

    def read_recipe(path):
        return labapp.read_recipe(path).model_dump(include={"shots", "learning_rate"}) | {"base": "cassi"}

    for text, read in [(bench, read_bench), (recipe, read_recipe)]:
        yield from texts(folder, "settings", text, read, tomllib.loads(text), "a.toml")
        for typed in (text.replace(" =", "\u00a0="), re.sub(r'"(\w+)"', lambda word: f"'{word[1].upper()}'", text)):
            yield Case("settings", written(folder, "a.toml", typed), read, tomllib.loads(text))


def broken(folder, stack):
    """Cut short at several places, empty, and another file under that name."""
    noise = np.random.default_rng(0).bytes(4000)
    for savers, values in [
        ([*BARE, *PAGES], stack),
        ([each for each in PICTURES if "numbers" not in each[0]], stack[0]),
    ]:
        for name, types, save in savers:
            dtype = np.dtype(types.split()[-1])
            typed = (values > 0.5 if dtype.kind == "b" else values * 200).astype(dtype)
            if "folder" in name:
                continue
            save(path := new_path(folder, name), typed)
            reader = labapp.read_apertures if dtype.kind == "b" else labapp.read_frames
            for victim in sorted(path.parent.iterdir()):
                whole = victim.read_bytes()
                cuts = [whole[: int(share * len(whole))] for share in (0, 0.01, 0.1, 0.5, 0.9, 0.99)]
                for content in [*cuts, noise, b"<html>Not found</html>"]:
                    victim.write_bytes(content)
                    yield Case(
                        "broken",
                        path,
                        lambda source, read=reader: read(source, SIZE),
                        typed.reshape(-1, *SIZE),
                        may_refuse=True,
                    )
                victim.write_bytes(whole)


def made_up_cases(folder):
    random = np.random.default_rng(0)
    stack = random.random((11, *SIZE))
    yield from codes(folder, stack[0] > 0.5)
    yield from codes(folder, stack > 0.5)
    yield from depths(folder, "masks", stack[0], labapp.read_mask)
    yield from depths(folder, "frames", stack[0], labapp.read_frames)
    yield from depths(folder, "frames", stack, labapp.read_frames)
    yield from depths(folder, "cubes", stack, cube)
    grey, points = stack[0].round(2), np.column_stack([953.5 + 20.25 * np.arange(9), 3000 * stack[0, 0, :9] - 200])
    points, labels = points.round(2), random.integers(10, size=9)
    yield from tables(folder, "tables", [], grey, labapp.read_mask, grey)
    yield from tables(folder, "tables", [], (grey > 0.5) * 255, labapp.read_mask, grey > 0.5, digits=0)
    for header in ([], ["Wavelength (nm)", "Counts"]):
        yield from tables(folder, "spectra", header, points, spectrum, points)
    for values in (points, points.T):
        yield from (Case("spectra", path, spectrum, points) for path in saved(folder, BARE, values))
    listed = partial(tables, folder, "tables")
    yield from listed(["band", "Wavelength (nm)"], enumerate(points[:, 0]), wavelengths, points[:, 0])
    yield from listed(["wavelength_nm"], points[:, :1], wavelengths, points[:, 0])
    yield from listed(
        ["scene", "Label"], [(f"scene {n}", each) for n, each in enumerate(labels)], read_labels, labels, 0
    )
    yield from listed(["label"], labels[:, None], read_labels, labels, 0)
    yield from sweeps(folder)
    yield from settings(folder)
    yield from broken(folder, stack)


def wavelengths(source):
    return parse_wavelengths(str(source))


def published_cases(data):
    for name in PUBLISHED_FILES:
        cases = [Case("published", *case) for case in _published(data / name)]
        assert cases, f"{name} is not covered"
        yield from cases


def published_variants(folder, data):
    for path in (data / "spectra" / name for name in SPECTRUM_FILES):
        text = path.read_text(encoding="latin-1")
        if path.suffix != ".jdx" and "comma" in path.name and path.suffix != ".csv":
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)  # As the same program saves it in English.
        yield from texts(folder, "spectra", text, spectrum, _points(path)[0], path.name)
    # Corners of the published arrays, since the number of variants matters here, and not their size.
    yield from codes(folder, _mat(data / "formats/H_T=0.3.mat")["H"][:96, :120] > 0)
    yield from depths(folder, "masks", _mat(data / "cassi_real/tsa/mask.mat")["mask"][:96, :96], labapp.read_mask)
    frame = _mat(data / "cassi_real/smem/fern_root.mat")["meas"][300:396, 300:442]
    yield from depths(folder, "frames", frame, labapp.read_frames)
    with np.load(data / "scenes/cave_beads.npz") as beads:
        yield from depths(folder, "cubes", np.moveaxis(beads["cube"][:48, :56], 2, 0) / 65535, cube)
    yield from depths(
        folder, "cubes", np.moveaxis(_mat(data / "formats/lego.mat")["hyperimg"][::4, ::4], 2, 0) / 255, cube
    )


def _mat(path):
    variables = scipy.io.loadmat(path, spmatrix=False)
    return {name: value for name, value in variables.items() if name[0] != "_" and name != "None"}


def _points(path):
    """Each spectrum in the file: the lines that are two numbers."""
    number = r"-?\d+(?:\.\d+)?(?:E-?\d+)?" if path.suffix == ".csv" else r"-?\d+(?:[.,]\d+)?(?:E-?\d+)?"
    pairs = re.findall(rf"(?m)^({number})(?:\t|, ?)({number})\s*$", path.read_text(encoding="latin-1"))
    values = np.array([[float(each.replace(",", ".")) for each in pair] for pair in pairs])
    return np.split(values, 3 if path.suffix == ".jdx" else 1)


def _published(path):
    """Each source in the file, its reader, and its values."""
    if path.parent.name == "spectra":
        for choice, points in zip(["", ":dark", ":reference"], _points(path), strict=False):
            yield f"{path}{choice}", spectrum, points
    elif path.suffix == ".npz":
        with np.load(path) as arrays:
            if "cube" in arrays:
                yield path, cube, (np.moveaxis(arrays["cube"], 2, 0) / 65535, np.arange(400, 701, 10))
            else:
                yield from ((f"{path}:{name}", stored, values) for name, values in arrays.items())
    elif path.suffix == ".gz":
        values = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)
        is_labels = "labels" in path.name
        yield (path, read_labels, values[8:]) if is_labels else (path, stored, values[16:].reshape(-1, 28, 28))
    elif path.suffix == ".tif":
        with Image.open(path) as image:
            yield path, labapp.read_frames, np.array(image.convert("L"))[None]
    elif path.suffix in (".hdr", ".raw"):
        listed = re.search(r"wavelength = \{([^}]*)", path.with_suffix(".hdr").read_text())[1]
        lines = np.fromfile(path.with_suffix(".raw"), "<u2").reshape(31, 580, 43)
        yield path, cube, (lines.swapaxes(0, 1), np.array(listed.split(","), float))
    elif path.name == "matlab_v73_4d.mat":
        yield path, stored, np.arange(1, 25).reshape((3, 1, 4, 2), order="F")
    elif path.parent.name == "polimi":
        arrays = scipy.io.loadmat(path, variable_names=["W", "F", "p"], spmatrix=False)
        yield from ((f"{path}:{name}", stored, arrays[name]) for name in ("W", "F", "p"))
    elif path.suffix == ".mat":
        ((name, values),) = _mat(path).items()
        if name == "phi":
            yield f"{path}:flat=columns", labapp.read_apertures, values.reshape(-1, 33, 33).swapaxes(1, 2)
        if scipy.sparse.issparse(values):
            yield path, read_matrix, values
        elif values.ndim == 3:
            yield path, cube, (np.moveaxis(values, 2, 0), None)
        elif name in ("mask", "H"):
            yield path, labapp.read_mask, values
        else:
            yield path, labapp.read_frames, values[None]


def tally(cases):
    """The count of each outcome in each group, and a line for each case that did not go as it should."""
    counts, faults = defaultdict(Counter), []
    for case in cases:
        outcome, message = case.outcome()
        counts[case.group][outcome] += 1
        if outcome != "right" and not (outcome == "refused" and case.may_refuse):
            faults.append(f"{outcome}: {case.group}, {case.source} {message}")
    return counts, faults


def main():
    with tempfile.TemporaryDirectory() as folder:
        variants = chain(published_variants(Path(folder), DATA), made_up_cases(Path(folder)))
        counts, faults = tally(chain(published_cases(DATA), variants))
    counts["all"] = sum(counts.values(), Counter())
    print(f"{'':<12}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for group, counted in counts.items():
        print(f"{group:<12}" + "".join(f"{counted[outcome]:>11}" for outcome in OUTCOMES))
    print("\n".join(faults) or "Every file that was refused is broken, or of an axis order that is in doubt.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
