"""From calibration frames to a fitted model. None of it needs torch."""
