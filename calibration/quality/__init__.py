"""The quality gate: statistical tests that a measurement, its operator and its reconstruction must pass."""
