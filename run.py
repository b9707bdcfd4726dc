"""Install labapp into a virtual environment on first use, then run it.

    python run.py ARGUMENTS         run `labapp ARGUMENTS`
    python run.py test ARGUMENTS    run `pytest ARGUMENTS`
    python run.py install           only install, and retry the optional steps that failed earlier

Any Python from 3.11 can start this script, so it uses only that version's syntax and standard library. It downloads uv
with pip, and uv supplies the interpreter that `.python-version` names.
"""

from __future__ import annotations

import ast
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parent
IS_WINDOWS = sys.platform == "win32"
HARDWARE_EXTRAS = ("dlpc900", "genicam", "ocean", "visa")
MAX_WINDOWS_ROOT_LENGTH = 50
"""Windows limits a path to 259 characters, and torch's longest ends about 200 characters below the checkout."""
LOCK_POLL_INTERVAL_S = 0.2
UV_VARIABLES_BY_PIP_OPTION = {
    "index-url": "UV_DEFAULT_INDEX",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "HTTPS_PROXY",
    "trusted-host": "UV_INSECURE_HOST",
}
OPTIONAL_STEP_WARNINGS = {
    "cuda": "The CUDA build of torch could not be installed, so computations run on the CPU.",
    "tlsimu": "The simulated camera TLSimu could not be installed, so the tests that need it are skipped.",
} | {name: f"The extra '{name}' could not be installed, so its drivers are unavailable." for name in HARDWARE_EXTRAS}


class InstallError(Exception):
    """A failure whose message names the cause and the remedy."""


@dataclass
class InstallState:
    """The installation steps of one environment, stored in it as `installed.json`."""

    root: str
    fingerprint: str = ""
    completed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    started: list[str] = field(default_factory=list)
    """Steps that began and did not end, and so may have left partly written packages."""

    def covers(self, steps: Sequence[str], fingerprint: str) -> bool:
        return self.fingerprint == fingerprint and not self.started and set(steps) <= {*self.completed, *self.failed}


class Environment:
    """The virtual environment of the checkout at `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.directory = choose_environment_directory(root)
        self.python = self.directory / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")
        self.python_version = (root / ".python-version").read_text(encoding="utf-8").strip()
        self._state_path = self.directory / "installed.json"

    def compute_fingerprint(self) -> str:
        contents = b"".join((self.root / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
        return hashlib.sha256(contents).hexdigest()

    def read_state(self) -> InstallState | None:
        """Return None if the environment is missing, was moved, or lacks an interpreter of `python_version`."""
        try:
            lines = (self.directory / "pyvenv.cfg").read_text(encoding="utf-8").splitlines()
            config = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
            state = InstallState(**json.loads(self._state_path.read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError):
            return None
        has_version = f"{config.get('version_info')}.".startswith(f"{self.python_version}.")
        has_interpreter = self.python.exists() and Path(config.get("home", "")).exists()
        return state if has_version and has_interpreter and state.root == str(self.root) else None

    def write_state(self, state: InstallState) -> None:
        temporary_path = self._state_path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(asdict(state)), encoding="utf-8")
        temporary_path.replace(self._state_path)

    def build_install_arguments(self, step: str) -> list[str]:
        """Return the arguments of `uv pip install` for `step`, which is an extra, "labapp", "cuda" or "tlsimu"."""
        import tomllib  # Imported here so that Python 3.10 reaches the version check in `main`.

        common = ["--python", str(self.python), "--only-binary", ":all:"]
        if step == "tlsimu":  # It left the genicam wheel after 1.5.0, so that wheel goes to a directory off sys.path.
            target = ["--target", str(self.directory / "tlsimu"), "--python-version", "3.11"]
            return [*common, *target, "--no-deps", "genicam==1.5.0"]
        common += ["--compile-bytecode", "--constraint", "constraints.txt"]
        if step == "labapp":
            return [*common, "--editable", "."]
        if step == "cuda":
            return [*common, "--torch-backend", "auto", "--reinstall-package", "torch", "torch"]
        project = tomllib.loads((self.root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        return [*common, *project["optional-dependencies"][step]]


def choose_environment_directory(root: Path) -> Path:
    """Return `root/.venv`, or on Windows a directory in the user's profile if `root` is too long or in OneDrive."""
    if IS_WINDOWS:
        onedrive = os.environ.get("ONEDRIVE")
        if len(str(root)) > MAX_WINDOWS_ROOT_LENGTH or (onedrive and root.is_relative_to(onedrive)):
            return Path(os.environ["LOCALAPPDATA"], "labapp", hashlib.sha256(bytes(root)).hexdigest()[:8])
    return root / ".venv"


def list_steps(for_tests: bool) -> list[str]:
    """Return the installation steps that this machine needs, in order."""
    # The default index has a CUDA build of torch for Linux, but only a CPU build for Windows.
    needs_cuda = IS_WINDOWS and shutil.which("nvidia-smi") and "UV_TORCH_BACKEND" not in os.environ
    steps = ["labapp", *(["cuda"] if needs_cuda else []), *HARDWARE_EXTRAS]
    if for_tests:
        steps += ["dev"] if sys.platform == "darwin" else ["dev", "tlsimu"]
    return steps


def report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_tool(command: Sequence[str | Path], directory: Path, variables: Mapping[str, str] | None = None) -> int:
    """Return the exit status of `command`. Its output goes to stderr, since stdout is reserved for `--json`."""
    return subprocess.call(command, cwd=directory, env=variables, stdout=sys.stderr)


def try_lock(file: IO[bytes]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextmanager
def acquire_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The operating system releases it if the process is killed."""
    with path.open("ab") as file:
        if not try_lock(file):
            report("Waiting for another run.py to finish installing.")
            while not try_lock(file):
                time.sleep(LOCK_POLL_INTERVAL_S)
        yield


def find_pip(tools_directory: Path) -> list[str]:
    """Return a command that runs pip: the installed module, ensurepip's wheel, or the wheel that Debian packages."""
    command = [sys.executable, "-m", "pip"]
    if subprocess.run([*command, "--version"], capture_output=True).returncode == 0:
        return command
    wheel_directories = [
        Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
        Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or tools_directory),
        tools_directory,
    ]

    def find_wheel() -> Path | None:
        return next((wheel for directory in wheel_directories for wheel in directory.glob("pip-*.whl")), None)

    if not find_wheel() and shutil.which("apt-get"):
        download_debian_pip(tools_directory)
    if wheel := find_wheel():
        return [sys.executable, str(wheel / "pip")]
    raise InstallError(
        f"{sys.executable} has neither pip nor ensurepip. Install pip (on Debian and Ubuntu: sudo apt update && "
        "sudo apt install python3-pip), then run the same command again."
    )


def download_debian_pip(tools_directory: Path) -> None:
    """Put pip's wheel into `tools_directory`, if apt can fetch it. This needs no root and installs nothing."""
    with tempfile.TemporaryDirectory(dir=tools_directory) as name:
        download_directory = Path(name)
        run_tool(["apt-get", "download", "python3-pip-whl"], download_directory)
        for package in download_directory.glob("*.deb"):
            if run_tool(["dpkg-deb", "--extract", package, "."], download_directory) == 0:
                for wheel in download_directory.glob("usr/share/python-wheels/pip-*.whl"):
                    wheel.replace(tools_directory / wheel.name)


def build_uv_variables(pip_config: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` plus the mirror, proxy and certificates of `pip config list`, which uv does not read."""
    options = {key: value for key, _, value in (line.partition("=") for line in pip_config.splitlines())}
    defaults = {"UV_TLS_CA_STORE": "system"}  # An institution's own certificate authority is in the system's store.
    if bundle := variables.get("REQUESTS_CA_BUNDLE") or variables.get("CURL_CA_BUNDLE"):
        defaults["SSL_CERT_FILE"] = bundle
    for section in ("global", "install", ":env:"):  # In increasing precedence.
        for option, variable in UV_VARIABLES_BY_PIP_OPTION.items():
            if value := options.get(f"{section}.{option}"):
                defaults[variable] = ast.literal_eval(value).strip().replace("\n", " ")
    if "UV_INDEX_URL" in variables:
        defaults.pop("UV_DEFAULT_INDEX", None)
    return defaults | dict(variables)


def download_uv(pip: Sequence[str], root: Path, tools_directory: Path, variables: Mapping[str, str]) -> Path:
    """Return the uv executable of the version in `constraints.txt`, downloading it on first use."""
    constraints = (root / "constraints.txt").read_text(encoding="utf-8").splitlines()
    requirement = next(line for line in constraints if line.startswith("uv=="))
    executable = tools_directory / requirement.replace("==", "-") / ("uv.exe" if IS_WINDOWS else "uv")
    if executable.exists():
        return executable
    # Unlike `pip install`, `pip download` also works on an externally managed Python.
    command = [*pip, "download", "--quiet", "--no-deps", "--only-binary", ":all:", requirement]
    for option in ("index-url", "cert"):
        if value := variables.get(UV_VARIABLES_BY_PIP_OPTION[option]):
            variables = {f"PIP_{option.upper().replace('-', '_')}": value, **variables}
    with tempfile.TemporaryDirectory(dir=tools_directory) as name:
        download_directory = Path(name)
        if run_tool([*command, "--dest", download_directory], root, {**variables, "PIP_REQUIRE_VIRTUALENV": "0"}):
            raise InstallError(
                f"pip could not download {requirement}. Check the network; behind a proxy or mirror, set pip's "
                "`proxy`, `index-url` or `cert` (see docs/installation.md). Then run the same command again."
            )
        with zipfile.ZipFile(next(download_directory.glob("uv-*.whl"))) as wheel:
            member = next(member for member in wheel.namelist() if member.endswith(f"/scripts/{executable.name}"))
            extracted = Path(wheel.extract(member, download_directory))
        extracted.chmod(0o755)
        executable.parent.mkdir(exist_ok=True)
        return extracted.replace(executable)


class Uv:
    """The uv executable of the checkout at `root`, with pip's network settings."""

    def __init__(self, root: Path, tools_directory: Path) -> None:
        pip = find_pip(tools_directory)
        pip_config = subprocess.run([*pip, "config", "list"], capture_output=True, text=True).stdout
        self._root = root
        self._variables = build_uv_variables(pip_config, os.environ)
        self._executable = download_uv(pip, root, tools_directory, self._variables)

    def run(self, *arguments: str) -> int:
        return run_tool([self._executable, *arguments], self._root, self._variables)


def create_environment(environment: Environment, uv: Uv) -> InstallState:
    version, directory = environment.python_version, environment.directory
    if uv.run("venv", "--no-project", "--clear", "--force", "--seed", "--python", version, str(directory)):
        raise InstallError(
            f"uv could not create {directory} with Python {version}; its error is above. If the download of Python "
            f"failed, install Python {version} yourself. If files are in use, deactivate the environment and close "
            "its programs. Then run the same command again."
        )
    return InstallState(str(environment.root))


def run_step(step: str, environment: Environment, state: InstallState, uv: Uv) -> None:
    """Install `step` and record the result in `state`. Raises `InstallError` if a required step fails."""
    repair = ["--reinstall"] if step in state.started else []
    state.started = sorted({*state.started, step})
    environment.write_state(state)
    status = uv.run("pip", "install", *repair, *environment.build_install_arguments(step))
    if status < 0:
        raise InstallError(f"uv was ended by signal {-status}. Run the same command again.")
    # uv resolves and downloads before it changes the environment, so an unavailable package leaves it intact.
    if status == 0 or step != "labapp":
        state.started.remove(step)
    if status == 0:
        state.completed.append(step)
    elif step in OPTIONAL_STEP_WARNINGS:
        state.failed.append(step)
        report(f"{OPTIONAL_STEP_WARNINGS[step]} `python run.py install` tries again.")
    environment.write_state(state)
    if status and step not in OPTIONAL_STEP_WARNINGS:
        raise InstallError(f"Installing '{step}' failed. Fix the error above, then run the same command again.")


def install(environment: Environment, steps: Sequence[str], retry_failed: bool = False) -> None:
    """Run those of `steps` that `environment` lacks. If there are none, this starts no process and takes no lock."""
    fingerprint = environment.compute_fingerprint()

    def is_up_to_date(state: InstallState | None) -> bool:
        return state is not None and state.covers(steps, fingerprint) and not (retry_failed and state.failed)

    if is_up_to_date(environment.read_state()):
        return
    tools_directory = environment.root / ".tools"
    tools_directory.mkdir(exist_ok=True)
    with acquire_lock(tools_directory / "install.lock"):
        state = environment.read_state()
        if is_up_to_date(state):  # Another process installed it meanwhile.
            return
        report(f"Installing labapp into {environment.directory}")
        uv = Uv(environment.root, tools_directory)
        state = state or create_environment(environment, uv)
        steps = [*steps, *state.started, *(state.failed if retry_failed else [])]
        if state.started:  # The interrupted step may have been replacing a package that labapp itself needs.
            state.started.append("labapp")
        if state.started or state.fingerprint != fingerprint:
            state = InstallState(state.root, fingerprint, started=state.started)
        if retry_failed:
            state.failed.clear()
        for step in steps:
            if step not in state.completed + state.failed:
                run_step(step, environment, state, uv)


def start_tests(environment: Environment, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
    if subprocess.call([environment.python, "-c", "import PySide6.QtWidgets"]):  # pytest-qt would fail every test.
        report("Qt lacks a library that docs/window.md lists, so the GUI is not tested.")
        arguments = [*arguments, "-p", "no:pytest-qt", "--ignore", "tests/labapp/gui"]
    # Without -c, pytest would look for its settings beside the file that follows `--bench`.
    command = [str(environment.python), "-m", "pytest", "-c", "pyproject.toml", *arguments]
    return subprocess.Popen(command, cwd=environment.root)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        report(f"run.py needs Python 3.11 or newer, but was started by Python {sys.version.split()[0]}.")
        return 1
    is_test, is_install = arguments[:1] == ["test"], arguments == ["install"]
    try:
        environment = Environment(ROOT)
        install(environment, list_steps(is_test), retry_failed=is_install)
    except (InstallError, OSError) as error:
        report(str(error))
        return 1
    except KeyboardInterrupt:
        report("The installation was interrupted. Run the same command again to complete it.")
        return 130
    if is_install:
        script = str(environment.python.with_name("activate"))
        command = subprocess.list2cmdline([script]) if IS_WINDOWS else shlex.join(["source", script])
        report(f"labapp is installed. To put it on PATH, run: {command}")
        return 0
    if is_test:
        process = start_tests(environment, arguments[1:])
    else:
        process = subprocess.Popen([environment.python, "-m", "labapp", *arguments])
    while True:
        with suppress(KeyboardInterrupt):  # The child received the same Ctrl-C, and needs time to park the hardware.
            return process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
