"""`pytest --bench bench.toml` runs the contract suites, and nothing else, on the instruments that the file names.

It is a plugin because pytest would take the file for a test path before it had read any conftest.py.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--bench", type=Path, metavar="FILE", help="run the drivers' contracts on this bench's instruments"
    )


def pytest_configure(config):
    if config.getoption("--bench") and config.getoption("numprocesses", None):
        raise pytest.UsageError("An instrument serves one process at a time. Leave out -n with --bench.")


def pytest_ignore_collect(collection_path, config):
    contracts = Path(__file__).parent
    is_related = collection_path.is_relative_to(contracts) or contracts.is_relative_to(collection_path)
    return True if config.getoption("--bench") and not is_related else None
