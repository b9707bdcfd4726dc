"""Designing an optical element together with its decoder: elements, systems, tasks and regularizers. Needs torch."""
