"""The training loop of design and fine-tuning alike, on one process or, under `torchrun`, on several."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from calibration.errors import DataError
from calibration.training.optimiser import Optimiser

_WARM_UP = 0.02
_MOST_BAD_STEPS = 20


class Objective(nn.Module):
    """Everything that is trained, and how a batch is drawn and scored."""

    def forward(self, random: np.random.Generator, share: float) -> Tensor:
        """The loss on a batch drawn with `random`, when `share` of the training is done."""
        raise NotImplementedError

    def curves(self) -> dict[str, float]:
        """What is worth watching besides the loss."""
        return {}

    def settle(self) -> None:
        """Called after each update, to bring parameters back within their bounds."""


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever runs out first, and its schedules are stretched to end with it."""

    steps: int
    seconds: float | None = None


class Trainer:
    """Iterate over it to train. A step's batch depends on the seed and the step alone, so resuming changes nothing."""

    def __init__(self, objective: Objective, budget: Budget, learning_rate: float, seed: int) -> None:
        self.objective, self.budget, self.seed = objective, budget, seed
        self._optimiser = Optimiser(objective, learning_rate)
        self.step, self.seconds, self.share = 0, 0.0, 0.0

    def __iter__(self) -> Iterator[dict[str, float]]:
        """Yields each step's curves. Time that the caller spends between steps counts against the budget."""
        is_shared = distributed.is_initialized()
        model = DistributedDataParallel(self.objective, find_unused_parameters=True) if is_shared else self.objective
        started_s, bad_steps = time.monotonic() - self.seconds, 0
        while self.share < 1:
            self.objective.train()
            random = np.random.default_rng([self.seed, self.step, distributed.get_rank() if is_shared else 0])
            torch.manual_seed(random.integers(2**62))
            loss = model(random, self.share)
            loss.backward()
            is_finite = self._optimiser.step(min(1, (self.share + 1e-3) / _WARM_UP) * (1 - self.share))
            self.objective.settle()
            if (bad_steps := 0 if is_finite else bad_steps + 1) > _MOST_BAD_STEPS:
                raise DataError("The loss is no longer a number. Lower the learning rate, and check the data for NaN.")
            self.step, self.seconds = self.step + 1, time.monotonic() - started_s
            share = max(self.step / self.budget.steps, self.seconds / (self.budget.seconds or np.inf))
            self.share = min(1, _agreed(share, loss.device) if is_shared else share)
            yield {"loss": loss.item(), **self.objective.curves()}

    def state(self) -> dict[str, Tensor]:
        counts = torch.tensor([self.step, self.seconds, self.share], dtype=torch.float64)
        return {"counts": counts, **self.objective.state_dict(prefix="model."), **self._optimiser.state("optimiser.")}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        step, self.seconds, self.share = state["counts"].tolist()
        self.step = int(step)
        self.objective.load_state_dict(part_of(state, "model."))
        self._optimiser.restore(part_of(state, "optimiser."))


def part_of(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _agreed(share: float, device: torch.device) -> float:
    """The processes' clocks differ, and all must take the same number of steps."""
    shared = torch.tensor(share, dtype=torch.float64, device=device)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.item()
