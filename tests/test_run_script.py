"""`run.py`, with pip and uv replaced by fakes."""

import ast
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

import run

DEFAULT_STEPS = ["labapp", *run.HARDWARE_EXTRAS]


class FakeUv:
    """Records its calls. `results` maps a part of a command line to an exit status or an exception."""

    def __init__(self, environment):
        self.environment, self.calls, self.results = environment, [], {}
        self.on_call = lambda: None

    def run(self, *arguments):
        self.calls.append(command := " ".join(arguments))
        self.on_call()
        result = next((result for text, result in self.results.items() if text in command), 0)
        if isinstance(result, BaseException):
            raise result
        if arguments[0] == "venv" and result == 0:
            shutil.rmtree(self.environment.directory, ignore_errors=True)
            self.environment.python.parent.mkdir(parents=True)
            self.environment.python.touch()
            write_venv_config(self.environment, "version_info = 3.14.8")
        return result

    def pop_calls(self):
        calls, self.calls = self.calls, []
        return calls


def write_venv_config(environment, version_line, home=sys.base_prefix):
    (environment.directory / "pyvenv.cfg").write_text(f"home = {home}\n{version_line}\n", encoding="utf-8")


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "IS_WINDOWS", False)
    for name in ("pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(run.ROOT / name, tmp_path)
    return run.Environment(tmp_path)


@pytest.fixture
def uv(environment, monkeypatch):
    fake = FakeUv(environment)
    monkeypatch.setattr(run, "Uv", lambda root, tools_directory: fake)
    return fake


def test_script_has_python_3_11_syntax():
    ast.parse(Path(run.__file__).read_text(encoding="utf-8"), feature_version=(3, 11))


def test_first_start_installs_wheels_with_bytecode_and_second_start_does_nothing(environment, uv, monkeypatch):
    run.install(environment, DEFAULT_STEPS)
    create, *installs = uv.pop_calls()
    assert "--python 3.14" in create
    assert len(installs) == len(DEFAULT_STEPS)
    assert all("--only-binary :all: --compile-bytecode --constraint" in command for command in installs)
    assert not any("--reinstall" in command for command in installs)
    monkeypatch.setattr(run, "Uv", None)
    run.install(environment, DEFAULT_STEPS)


def test_test_tools_are_added_to_an_existing_environment(environment, uv):
    run.install(environment, DEFAULT_STEPS)
    uv.pop_calls()
    run.install(environment, [*DEFAULT_STEPS, "dev"])
    (command,) = uv.pop_calls()
    assert "pytest" in command


def test_failed_hardware_extra_blocks_nothing_and_is_retried_only_on_request(environment, uv, capsys):
    uv.results["harvesters"] = 1
    run.install(environment, DEFAULT_STEPS)
    assert "'genicam' could not be installed" in capsys.readouterr().err
    assert environment.read_state().completed == ["labapp", "dlpc900", "ocean", "visa"]
    uv.pop_calls()
    run.install(environment, DEFAULT_STEPS)
    assert uv.calls == []
    uv.results.clear()
    run.install(environment, DEFAULT_STEPS, retry_failed=True)
    (command,) = uv.calls
    assert "harvesters" in command
    assert environment.read_state().failed == []


@pytest.mark.parametrize(
    ("failing_command", "message"),
    [("venv --no-project", "install Python 3.14"), ("--editable", "'labapp' failed"), ("pytest>=", "'dev' failed")],
)
def test_failed_required_step_raises_and_is_retried(environment, uv, failing_command, message):
    steps = [*DEFAULT_STEPS, "dev"]
    uv.results[failing_command] = 1
    with pytest.raises(run.InstallError, match=message):
        run.install(environment, steps)
    uv.results.clear()
    run.install(environment, steps)
    assert environment.read_state().completed == steps


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), -9])
@pytest.mark.parametrize("interrupted_command", ["--editable", "seabreeze", "pytest>="])
def test_interrupted_step_is_reinstalled_by_any_later_command(environment, uv, interrupted_command, interruption):
    uv.results[interrupted_command] = interruption
    with pytest.raises((KeyboardInterrupt, run.InstallError)):
        run.install(environment, [*DEFAULT_STEPS, "dev"])
    uv.results.clear()
    uv.pop_calls()
    run.install(environment, DEFAULT_STEPS)
    repairs = " ".join(command for command in uv.calls if "--reinstall" in command)
    assert "--editable" in repairs
    assert interrupted_command in repairs
    assert environment.read_state().covers(DEFAULT_STEPS, environment.compute_fingerprint())


def test_changed_constraints_update_the_environment_in_place(environment, uv):
    run.install(environment, DEFAULT_STEPS)
    uv.pop_calls()
    (environment.root / "constraints.txt").write_text("numpy==9", encoding="utf-8")
    run.install(environment, DEFAULT_STEPS)
    assert [command.split()[0] for command in uv.calls] == ["pip"] * len(DEFAULT_STEPS)


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda environment: write_venv_config(environment, "version = 3.11.2"),
        lambda environment: write_venv_config(environment, "version_info = 3.15.1"),
        lambda environment: write_venv_config(environment, "version_info = 3.14.8", environment.root / "uninstalled"),
        lambda environment: environment.python.unlink(),
        lambda environment: environment.write_state(run.InstallState("another checkout")),
        lambda environment: (environment.directory / "installed.json").write_text("{"),
    ],
)
def test_unusable_environment_is_replaced(environment, uv, invalidate):
    run.install(environment, DEFAULT_STEPS)
    invalidate(environment)
    uv.pop_calls()
    run.install(environment, DEFAULT_STEPS)
    assert uv.calls[0].startswith("venv --no-project --clear")
    assert len(uv.calls) == 1 + len(DEFAULT_STEPS)


def test_concurrent_command_waits_and_installs_nothing(environment, uv, monkeypatch):
    is_waiting = threading.Event()
    monkeypatch.setattr(run, "report", lambda message: message.startswith("Waiting") and is_waiting.set())
    second = threading.Thread(target=run.install, args=(environment, DEFAULT_STEPS))

    def start_second_command():
        uv.on_call = lambda: None
        second.start()
        assert is_waiting.wait(timeout=60)

    uv.on_call = start_second_command
    run.install(environment, DEFAULT_STEPS)
    second.join()
    assert len(uv.calls) == 1 + len(DEFAULT_STEPS)


@pytest.mark.parametrize(
    ("is_windows", "nvidia_smi", "has_cuda_step"),
    [(True, "nvidia-smi", True), (True, None, False), (False, "x", False)],
)
def test_cuda_build_is_installed_on_windows_with_an_nvidia_driver(
    environment, uv, monkeypatch, is_windows, nvidia_smi, has_cuda_step
):
    monkeypatch.setattr(run, "IS_WINDOWS", is_windows)
    monkeypatch.setattr(shutil, "which", lambda name: nvidia_smi)
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)
    uv.results["--torch-backend auto"] = 2
    run.install(environment, run.list_steps(for_tests=False))
    state = environment.read_state()
    assert (state.completed, state.failed) == (DEFAULT_STEPS, ["cuda"] if has_cuda_step else [])


def test_deep_or_synchronized_windows_checkout_gets_a_short_environment_directory(monkeypatch):
    monkeypatch.setattr(run, "IS_WINDOWS", True)
    monkeypatch.setenv("LOCALAPPDATA", "/local")
    monkeypatch.setenv("ONEDRIVE", "/cloud")
    assert run.choose_environment_directory(Path("/labapp")) == Path("/labapp/.venv")
    directories = {run.choose_environment_directory(Path(root)) for root in ("/a" * 30, "/b" * 30, "/cloud/labapp")}
    assert [directory.parent for directory in directories] == [Path("/local/labapp")] * 3


def test_pip_network_settings_reach_uv_unless_its_own_variables_are_set():
    pip_config = "\n".join(
        [
            ":env:.index-url='https://mirror.example/simple?a=b'",
            "global.index-url='https://old.example/simple'",
            r"global.cert='C:\\lab\\ca.pem'",
            r"global.trusted-host='\na.example\nb.example'",
            "install.proxy='http://proxy.example:3128'",
        ]
    )
    assert run.build_uv_variables(pip_config, {"HTTPS_PROXY": "http://own.example"}) == {
        "UV_DEFAULT_INDEX": "https://mirror.example/simple?a=b",
        "SSL_CERT_FILE": r"C:\lab\ca.pem",
        "UV_INSECURE_HOST": "a.example b.example",
        "HTTPS_PROXY": "http://own.example",
        "UV_TLS_CA_STORE": "system",
    }
    assert "UV_DEFAULT_INDEX" not in run.build_uv_variables(pip_config, {"UV_INDEX_URL": "https://own.example"})


def test_uv_is_downloaded_once_through_the_configured_mirror(environment, monkeypatch):
    index_urls = []

    def download(command, directory, variables):
        index_urls.append(variables["PIP_INDEX_URL"])
        with zipfile.ZipFile(command[-1] / "uv-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("uv-1.data/scripts/uvx", "other")
            wheel.writestr("uv-1.data/scripts/uv", "executable")
        return 0

    monkeypatch.setattr(run, "run_tool", download)
    for _ in range(2):
        path = run.download_uv(["pip"], environment.root, environment.root, {"UV_DEFAULT_INDEX": "mirror"})
        assert path.read_text() == "executable"
        assert os.access(path, os.X_OK)
    assert index_urls == ["mirror"]


def test_failed_uv_download_names_the_network_settings(environment, monkeypatch):
    monkeypatch.setattr(run, "run_tool", lambda *arguments: 1)
    with pytest.raises(run.InstallError, match=r"could not download uv==.*`index-url`"):
        run.download_uv(["pip"], environment.root, environment.root, {})


def test_python_without_pip_uses_the_debian_wheel_or_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda command, **options: subprocess.CompletedProcess(command, 1))
    monkeypatch.setattr(run.sysconfig, "get_path", lambda name: tmp_path)
    monkeypatch.setattr(run.sysconfig, "get_config_var", lambda name: None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(run, "run_tool", lambda *arguments: 100)
    with pytest.raises(run.InstallError, match="apt install python3-pip"):
        run.find_pip(tmp_path)

    def run_debian_tool(command, directory):
        path = directory / ("pip.deb" if command[0] == "apt-get" else "usr/share/python-wheels/pip-23-py3-none-any.whl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return 0

    monkeypatch.setattr(run, "run_tool", run_debian_tool)
    assert run.find_pip(tmp_path) == [sys.executable, str(tmp_path / "pip-23-py3-none-any.whl" / "pip")]
