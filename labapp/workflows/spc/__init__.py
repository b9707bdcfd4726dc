"""Calibrating a single-pixel camera, checking it, and reconstructing or classifying its runs."""

from labapp.workflows.spc.calibrate import calibrate_spc, fit_spc_sweep
from labapp.workflows.spc.check import check_spc
from labapp.workflows.spc.light import measured_run
from labapp.workflows.spc.reconstruct import SpcResult, reconstruct_spc

__all__ = ["SpcResult", "calibrate_spc", "check_spc", "fit_spc_sweep", "measured_run", "reconstruct_spc"]
