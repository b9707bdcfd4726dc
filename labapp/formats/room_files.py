"""Which picture, depth map and labels of a folder belong together, in the layouts that NYU Depth v2 is exported in."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce
from operator import and_
from pathlib import Path

from natsort import natsorted, ns

from labapp.errors import LabappError
from labapp.formats.arrays import split_source
from labapp.formats.output import PathLike

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".npy", ".npz", ".mat")
# A name such as depth_images has two of these words, and the earlier one here counts.
_ROLES = {
    "labels": re.compile(r"labels?|seg(mentations?)?|semantics?|class(es)?|masks?|annotations?"),
    "depth map": re.compile(r"(raw)?depths?"),
    "picture": re.compile(r"rgbs?|images?|imgs?|colou?rs?|photos?"),
}
_TRAINING, _TESTING, _VALIDATING = {"train", "training"}, {"test", "testing"}, {"val", "validation"}


def find_rooms(source: PathLike, is_for_training: bool) -> list[tuple[Path, ...]]:
    """Each scene's picture, depth map and labels. In `folder:name`, the name chooses among sets of labels or depths."""
    folder, choice, _ = split_source(source)
    # Unlike pathlib's, this glob follows links and keeps out of hidden folders.
    found = map(Path, glob.glob("**", root_dir=folder, recursive=True))  # noqa: PTH207
    files = [each for each in found if each.suffix.lower() in _SUFFIXES]
    splits = [_TRAINING] if is_for_training else [_TESTING, _VALIDATING]
    files = next(filter(None, ([each for each in files if split & set(_words(each))] for split in splits)), files)
    places: list[Callable[[Path], list[str]]] = [lambda path: list(path.parts[-2::-1]), lambda path: [path.stem]]
    for place in places:
        if len(by_role := _by_role(files, place)) == len(_ROLES):
            break
    else:
        raise LabappError(
            f"{folder} must be a folder of pictures, depth maps and labels. Keep them in folders named image, depth "
            "and label, or name them as 0001_image.png, 0001_depth.png and 0001_label.png."
        )
    keyed = {role: _keyed(_one_set(by_role[role], choice, folder), folder) for role in reversed(_ROLES)}
    for role, own in keyed.items():
        for other, theirs in keyed.items():
            if lone := natsorted(own[key] for key in own.keys() - theirs.keys()):
                raise LabappError(
                    f"The {role} {folder / lone[0]} has no {other} of its name. Keep just one file of each kind for "
                    "each scene, or put further sets in folders of their own."
                )
    rooms = (tuple(folder / own[key] for own in keyed.values()) for key in keyed["picture"])
    return natsorted(rooms, key=lambda room: room[0], alg=ns.PATH | ns.IGNORECASE)


def _words(name: Path | str) -> list[str]:
    text = str(name.with_suffix("") if isinstance(name, Path) else name)
    return [word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", text.lower())]


def _by_role(files: list[Path], place: Callable[[Path], list[str]]) -> dict[str, dict[str, list[Path]]]:
    """By role, and then by the folder that names the role. `place` gives the parts of a path that may."""
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        named = (
            (role, part) for part in place(file) for role in _ROLES if any(map(_ROLES[role].fullmatch, _words(part)))
        )
        if first := next(named, None):
            found[first[0]][first[1] if first[1] in file.parts[:-1] else ""].append(file)
    return found


def _one_set(sets: dict[str, list[Path]], choice: str | None, folder: Path) -> list[Path]:
    """Folders that differ in more than train and test, such as seg13 and seg40, are rivals."""
    rivals: dict[str, list[Path]] = defaultdict(list)
    for name, files in sets.items():
        rivals["".join(word for word in _words(name) if word not in _TRAINING | _TESTING | _VALIDATING)] += files
    wanted = {"".join(_words(each)) for each in (choice or "").split(",")}
    if len(chosen := [name for name in rivals if name in wanted] or list(rivals)) > 1:
        names = natsorted(chosen)
        example = ",".join(filter(None, (choice, names[-1])))
        raise LabappError(f"{folder} has {' and '.join(names)}. Choose one as '{folder}:{example}'.")
    return rivals[chosen[0]]


def _keyed(files: list[Path], folder: Path) -> dict[tuple[str, ...], Path]:
    """By the words of their paths, less those that all of them have."""
    shared = reduce(and_, (Counter(_words(each)) for each in files))
    keyed: dict[tuple[str, ...], Path] = {}
    for file in files:
        spare, own = shared.copy(), []
        for word in _words(file):
            spare[word] -= 1
            own += [word] * (spare[word] < 0)
        if (twin := keyed.setdefault(tuple(own), file)) != file:
            raise LabappError(f"{folder / twin} and {file} seem to be of one scene. Move one away.")
    return keyed
