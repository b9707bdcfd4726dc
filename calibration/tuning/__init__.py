"""Adapting a trained decoder to one bench, from its calibration and its snapshots. Needs torch."""
