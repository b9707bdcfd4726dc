"""The bench file, and the open instruments that it describes."""

from labapp.bench.bench import Bench
from labapp.bench.config import BenchConfig, parse_bench, read_bench
from labapp.bench.fingerprint import Fingerprint
from labapp.bench.opening import build_simulation, open_bench
from labapp.bench.templates import TEMPLATES, simulated_bench, template_config, template_text

__all__ = [
    "TEMPLATES",
    "Bench",
    "BenchConfig",
    "Fingerprint",
    "build_simulation",
    "open_bench",
    "parse_bench",
    "read_bench",
    "simulated_bench",
    "template_config",
    "template_text",
]
