"""Classical decoders: a cube from a measurement and its operator. Needs torch."""

from calibration.decoders.drift import Drift, find_drift
from calibration.decoders.linear import hadamard_inverse, minimum_norm
from calibration.decoders.problem import default_device
from calibration.decoders.total_variation import tv
from calibration.decoders.warm_up import warm_up

__all__ = ["Drift", "default_device", "find_drift", "hadamard_inverse", "minimum_norm", "tv", "warm_up"]
