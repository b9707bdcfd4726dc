"""Several elements in one system, such as apertures and a shutter, which design treats as one."""

import torch
from torch import Tensor, nn

from calibration.design.element import Element


class Assembly(Element):
    """Its values are those of its parts, end to end, and its code is a tuple of theirs. They share their shots."""

    def __init__(self, **parts: Element) -> None:
        self._parts = parts
        super().__init__(len(next(iter(parts.values())).is_kept))
        self.parts = nn.ModuleDict(parts)
        self.is_fixed.fill_(all(part.is_fixed for part in parts.values()))

    def values(self) -> Tensor:
        return torch.cat([part.values().flatten() for part in self._parts.values()])

    def code(self, values: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.code(_evenly_pulled(own)) for part, own in self._split(values))

    def manufactured(self, code: tuple[Tensor, ...], error: float) -> tuple[Tensor, ...]:
        return tuple(part.manufactured(own, error) for part, own in zip(self._parts.values(), code, strict=True))

    def by_shot(self, values: Tensor) -> Tensor:
        return torch.cat([own.flatten(1) for _, own in self._split(values)], 1)

    def constraint(self, values: Tensor, weight: float) -> Tensor:
        return torch.stack([part.constraint(own, weight) for part, own in self._split(values)]).sum()

    def settle(self) -> None:
        for part in self._parts.values():
            part.settle()
        self._drop_shots_together()

    def snap(self) -> None:
        for part in self._parts.values():
            part.snap()
        self._drop_shots_together()
        super().snap()

    def curves(self) -> dict[str, float]:
        return {
            key if name == "apertures" else f"{name}_{key}": value
            for name, part in self._parts.items()
            for key, value in part.curves().items()
        }

    def _split(self, values: Tensor) -> list[tuple[Element, Tensor]]:
        shapes = [part.values().shape for part in self._parts.values()]
        pieces = zip(self._parts.values(), values.split([shape.numel() for shape in shapes]), shapes, strict=True)
        return [(part, piece.view(shape)) for part, piece, shape in pieces]

    def _drop_shots_together(self) -> None:
        is_kept = torch.stack([part.is_kept for part in self._parts.values()]).all(0)
        for each in (self, *self._parts.values()):
            each.is_kept.copy_(is_kept)


def _evenly_pulled(values: Tensor) -> Tensor:
    """The parts' units differ, so each one's gradient is brought to the same size, which the constraints count on."""
    if values.requires_grad:
        values = values.clone()
        values.register_hook(lambda gradient: gradient / gradient.square().mean().sqrt().clamp_min(1e-30))
    return values
