"""Running a line of the manual as a shell would, or checking what can be checked of one that may not run here."""

import re
import shlex
import tomllib
from itertools import pairwise
from pathlib import Path

import typer
from typer.main import get_command

from labapp.cli import app, main
from tests.docs.pages import ROOT

_OUTPUT_OPTIONS = ("-o", "--output", "--update", "--save")
_OF_THE_SYSTEM = re.compile(r"apt install |sudo udevadm |source \.venv/bin/activate$|(ACTION|SUBSYSTEMS)==")
"""Lines that are none of labapp's."""


def split(text):
    """Each line's words."""
    lines = re.sub(r"\\\n", " ", text).splitlines()
    return [words for line in lines if not _OF_THE_SYSTEM.match(line) and (words := shlex.split(line, comments=True))]


def files(words):
    """Each word as a file's name, and whether the command makes that file."""
    for before, word in pairwise(words):
        yield re.split("[:/]", word)[0], before in _OUTPUT_OPTIONS and "--resume" not in words


def labapp_arguments(words, pytestconfig):
    """What the line hands to `labapp`. None for any other line, once that has been checked."""
    match words:
        case [setting, *rest] if re.fullmatch(r"[A-Z_]+=.*", setting):
            return labapp_arguments(rest, pytestconfig)
        case ["python", "run.py", "test", *rest] | ["pytest", *rest]:
            for option in _options(rest):
                pytestconfig.getoption(option)
        case ["python", "run.py", "install"] | ["uv", "build", "--wheel"]:
            pass
        case ["uvx", "--python", python_version, "--from", source, "labapp", *rest]:
            assert python_version == (ROOT / ".python-version").read_text(encoding="utf-8").strip()
            assert source in ("git+URL", "dist/{name}-{version}-py3-none-any.whl".format_map(_read_project()))
            is_whole(rest)
        case ["labapp", *rest] | ["python", "run.py", *rest] | ["python", "-m", "labapp", *rest]:
            return rest
        case ["torchrun", *rest]:
            from torch.distributed.run import get_args_parser

            launch = get_args_parser().parse_args(rest)
            assert (launch.module, launch.training_script) == (True, "labapp")
            return launch.training_script_args
        case ["python", "-m", module, *rest]:
            if "<" not in module:
                _require_script(ROOT.joinpath(*module.split(".")), rest)
        case ["python", script, *rest]:
            _require_script(ROOT / script, rest)
        case ["pip", "install", wanted] if extras := re.fullmatch(r"\.\[(.*)\]", wanted):
            assert set(extras[1].split(",")) <= _read_project()["optional-dependencies"].keys(), (
                "There is no such extra."
            )
        case _:
            raise AssertionError(f"tests/docs/commands.py does not know how to check '{shlex.join(words)}'.")
    return None


def is_whole(arguments):
    """Whether it is a whole command rather than a mention. Either way its verb and options must exist."""
    command, rest = get_command(app), list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        command = command.commands[rest.pop(0)]
    unknown = set(_options(rest)) - options_of(command) - {"--help"}
    assert not unknown, unknown
    if hasattr(command, "commands") or not rest or "--help" in rest:
        return False
    try:
        command.make_context(command.name, rest)
    except typer.TyperException:
        return False
    return True


def options_of(command):
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def run(arguments, capsys):
    if arguments[:1] == ["gui"]:  # It would wait for a person. tests/labapp/gui is that person.
        get_command(app).commands["gui"].make_context("gui", arguments[1:])
        return
    status = main([str(ROOT / word) if word.startswith("labapp/") else word for word in arguments])
    assert status == 0, f"labapp {shlex.join(arguments)}: {capsys.readouterr().err.splitlines()[-1]}"


def _read_project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def _options(words):
    return [word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)]


def _require_script(path: Path, arguments):
    """Benchmarks and examples take minutes, or have tests of their own."""
    sources = list(path.glob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    unknown = [option for option in _options(arguments) if option not in text]
    assert not unknown, unknown
