"""An action of the window as data. The same `Call` is what runs, and what is copied as a command or a script."""

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

_VERBS = {
    "init": "template",
    "doctor": None,
    "calibrate": "bench",
    "check": None,
    "capture": None,
    "collect": None,
    "reconstruct": "source",
    "reconstruct_folder": "folder",
    "classify": "run",
    "design": "recipe",
    "finetune": "runs",
    "compare": "cubes",
    "export": "source",
}
"""The functions that are also verbs, and the argument that each takes without an option's name."""
_OPTIONS = {"folder": "output", "regions": "region", "changes": "set", "spectra": "spectrum", "darks": "dark"}
_LIVE = ("watch", "reconstruct_live")


@dataclass(frozen=True)
class Call:
    function: str
    """Of the `labapp` package."""
    arguments: dict[str, Any]
    """By name, as text, numbers, lists and dicts."""
    bench_file: str | None = None
    """If it works on the bench."""
    disturbances: dict[str, Any] = field(default_factory=dict)
    """What `labapp.disturb` needs to bring a fresh simulated bench to where the window's is."""

    @property
    def is_live(self) -> bool:
        return self.function in _LIVE

    def choosing(self, source: str) -> Call:
        """With `source`, such as `data.mat:mask`, in place of the first mention of the file that it chooses within."""
        for name, value in self.arguments.items():
            for index, each in enumerate(value if isinstance(value, list) else [value]):
                if source.startswith(f"{each}:"):
                    chosen = [*value[:index], source, *value[index + 1 :]] if isinstance(value, list) else source
                    return replace(self, arguments=self.arguments | {name: chosen})
        return self

    def command(self) -> str | None:
        """None where only a script can repeat it."""
        if self.function not in _VERBS or self.disturbances:
            return None
        options = dict(self.arguments)
        words = _listed(options.pop(_VERBS[self.function] or "", []))
        if self.bench_file is not None:
            words += ["--bench"] * bool(words) + [self.bench_file]
        for name, value in options.items():
            option = _OPTIONS.get(name, name).replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{option}" if value else f"--no-{option}")
            else:
                words += [word for each in _listed(value) for word in (f"--{option}", each)]
        return " ".join(map(_quoted, ["labapp", self.function.removesuffix("_folder"), *words]))

    def script(self) -> str:
        given = _assignments(self.arguments) + ["show=print"] * self.is_live
        if self.bench_file is None:
            return f"import labapp\n\n{_statement(self.function, given, '')}"
        lines = [
            "import labapp\n",
            f"with labapp.open_bench({self.bench_file!r}, lambda step: input(step.text), partly=True) as bench:",
        ]
        if self.disturbances:
            lines.append(f"    labapp.disturb(bench, {', '.join(_assignments(self.disturbances))})")
        lines.append(_statement(self.function, ["bench=bench", *given], "    "))
        if self.function == "upload":
            lines.append('    input("Press Enter to park the DMD.")\n')
        return "\n".join(lines)

    def summary(self) -> str:
        """One line."""
        return self.command() or f"labapp.{self.function}({', '.join(_assignments(self.arguments))})"


class Deletion(Call):
    """Of the files under `paths`, which needs nothing of labapp's."""

    def command(self) -> str:
        return " ".join(["del" if os.name == "nt" else "rm", *map(_quoted, self.arguments["paths"])])

    def script(self) -> str:
        return "import os\n\n" + "".join(f"os.remove({path!r})\n" for path in self.arguments["paths"])


def _statement(function: str, arguments: list[str], indent: str) -> str:
    listed = "".join(f"{indent}    {each},\n" for each in arguments)
    return f"{indent}result = labapp.{function}(\n{listed}{indent})\n"


def _assignments(arguments: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in arguments.items()]


def _listed(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={each}" for key, each in value.items()]
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each is not None]


def _quoted(word: str) -> str:
    if os.name != "nt":
        return shlex.quote(word)
    # Before a closing quote, a backslash would escape it.
    return word if re.fullmatch(r"[\w:\\/.-]+", word) else '"' + re.sub(r"(\\+)$", r"\1\1", word) + '"'
