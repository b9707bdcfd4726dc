"""A simulated optical bench, and a twin of each kind of instrument that looks into it."""

from sim_backend.bench import SimulatedBench
from sim_backend.scenes import SCENES, Scene
from sim_backend.settings import SimulationSettings

__all__ = ["SCENES", "Scene", "SimulatedBench", "SimulationSettings"]
