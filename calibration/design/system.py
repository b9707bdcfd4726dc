"""An optical system, as design sees it. A new one writes `operator`, and may replace the rest."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import hadamard
from torch import Tensor

from calibration.design.baselines import blue_noise_apertures, random_apertures
from calibration.design.element import Aperture, Code, Element
from calibration.design.recipe import Recipe
from calibration.design.rig import Noise, Rig
from calibration.errors import DataError
from calibration.model import Array
from calibration.sensing.operator import WHOLE, Operator, Window
from calibration.table import Table


class System:
    class Settings(Table):
        """The keys of the recipe's `[system]` table."""

    wavelengths_nm: Array | None = None
    aperture_kind = Aperture
    training_keys: tuple[str, ...] = ("patch",)
    """Those of `Settings` that make no difference once the element is made."""
    has_depth = False
    """Whether a scene's last plane is its depth."""

    def __init__(self, recipe: Recipe, settings: Any) -> None:
        self.recipe, self.settings = recipe, settings

    @classmethod
    def calibrated(cls, recipe: Recipe, settings: Any, model: object) -> System:
        """The same system as a calibration found it. `recipe.size` is the bench's."""
        raise DataError(
            f"The calibration is not of a '{recipe.system.kind}' system. Leave it out, or take another recipe."
        )

    def operator(self, code: Code, window: Window = WHOLE) -> Operator:
        """The optics with this code in place, for the part of the scene in `window`. Gradients must reach `code`."""
        raise NotImplementedError

    def window(self, random: np.random.Generator) -> Window:
        """The part to train on in one step."""
        return WHOLE

    def rig(self, code: Code, actual: Code = None, random: np.random.Generator | None = None) -> Rig:
        """For one step of training, or without `random` for whole scenes. `actual` is the code as it was built."""
        window = WHOLE if random is None else self.window(random)
        built = None if actual is None else self.operator(actual, window)
        return Rig(self.operator(code, window), self.wavelengths_nm, self.noise, built, scene_size=self.recipe.size)

    @cached_property
    def noise(self) -> Noise:
        wanted, white = self.recipe.noise, self.white_level()
        return Noise(wanted.snr_db, (wanted.read * white) ** 2, white / (wanted.photons or np.inf))

    def white_level(self) -> float:
        """The brightest reading of a white scene through an open aperture."""
        operator = self.operator(torch.ones(1, *self.code_shape[1:]))
        return float(operator(torch.ones(operator.cube_shape)).max())

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.recipe.shots, *self.recipe.size

    def element(self, random: np.random.Generator) -> Element:
        settings, shape = self.recipe.aperture, self.code_shape
        darkest, brightest = settings.levels[0], settings.levels[-1]
        wanted = settings.transmittance
        share = (
            0.5 if wanted is None else ((2 * wanted - 1 if darkest < 0 else wanted) - darkest) / (brightest - darkest)
        )
        share = float(np.clip(share, 0, 1))
        if is_learned := settings.method in ("learned", "threshold", "gram"):
            period = self.natural_kernel() if settings.kernel == "auto" else settings.kernel or shape[-2:]
            kernel = (*shape[:-2], *np.minimum(period, shape[-2:]))
            start = self.first_guess(random, kernel, share)
        elif settings.method == "clear":
            start, settings = np.ones(shape), settings.model_copy(update={"transmittance": None})
        elif settings.method == "hadamard":
            start = self.hadamard(random)
        else:
            start = (random_apertures if settings.method == "random" else blue_noise_apertures)(random, shape, share)
        size = shape[-2], shape[-1]
        aperture = self.aperture_kind(torch.from_numpy(start).float(), size, settings, self.recipe.regularizers)
        if not is_learned:
            aperture.snap()
        return aperture

    def natural_kernel(self) -> tuple[int, int]:
        """The smallest period that costs these optics nothing."""
        return self.code_shape[-2], self.code_shape[-1]

    def require_passive_levels(self) -> None:
        if self.recipe.aperture.levels[0] < 0:
            raise DataError(f"A '{self.recipe.system.kind}' system cannot subtract light. Take levels from 0 to 1.")

    def first_guess(self, random: np.random.Generator, shape: tuple[int, ...], share: float) -> Array:
        """Where learning starts, from 0 to 1 with a mean of `share`."""
        return (share + random_apertures(random, shape, share)) / 2

    def hadamard(self, random: np.random.Generator) -> Array:
        """Each aperture is a Hadamard matrix with its rows and columns shuffled."""
        *planes, rows, columns = self.code_shape
        matrix = hadamard(1 << max(rows, columns).bit_length(), np.int8)[1:, 1:] > 0
        shuffled = [
            random.permutation(random.permutation(matrix)[:rows], axis=1)[:, :columns] for _ in np.ndindex(*planes)
        ]
        return np.reshape(shuffled, self.code_shape)

    def exported(self, code: Code) -> dict[str, NDArray[Any]]:
        """What a lab needs to build or show the element, by the names of the files."""
        values = code.flatten(0, -3).cpu().numpy()
        is_whole = np.array_equal(values, values.round())
        return {"apertures": values.astype(np.int8 if values.min() < 0 else np.uint8) if is_whole else values}

    def counts(self, kept: int) -> dict[str, float]:
        """What it means that `kept` of the element's first axis are left."""
        return {"shots": kept}

    def dimensions(self) -> dict[str, Any]:
        """The physical sizes that go with what is exported, with units in their names."""
        return {}

    def imported(self, arrays: dict[str, NDArray[Any]]) -> Code:
        """The code again, from what `exported` gave."""
        apertures = saved_tensor(arrays, "apertures", self.code_shape[-2:])
        if apertures.numel() % np.prod(self.code_shape[1:]):
            raise DataError("The apertures are for another number of filters. Design some for this system.")
        return apertures.reshape(-1, *self.code_shape[1:])


def saved_tensor(arrays: dict[str, NDArray[Any]], name: str, cells: tuple[int, ...] | None = None) -> Tensor:
    if (values := arrays.get(name)) is None:
        raise DataError(f"The design's {name}.npy is missing. Copy the whole folder again.")
    if cells is not None and values.shape[-2:] != cells:
        found, wanted = ("x".join(map(str, each)) for each in (values.shape[-2:], cells))
        raise DataError(f"The design's {name}.npy has {found} cells, and this system has {wanted}. Design anew for it.")
    return torch.from_numpy(values.astype(np.float32))
