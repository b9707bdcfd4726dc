"""Learning an optical element together with its decoder, and scoring the pair."""

from labapp.workflows.design.evaluating import evaluate
from labapp.workflows.design.learning import Design, design

__all__ = ["Design", "design", "evaluate"]
