import subprocess
import sys

import pytest

import labapp
from drivers import CancelledError
from labapp.bench import parse_bench
from labapp.formats.locks import claim_output
from tests.labapp.bench import own_drivers


def real_bench(serial="A", **dmd):
    camera = {"driver": f"{own_drivers.__name__}:Camera", "serial": serial}
    tables = {"aperture": {"size": 8}, "camera": camera, "source": {"driver": "manual", "lines_nm": 500}}
    return labapp.open_bench(parse_bench("", overrides=tables | dmd), partly=True)


def test_a_second_program_opens_nothing_of_a_bench_in_use(monkeypatch):
    dmd = {"driver": f"{own_drivers.__name__}:Dmd"}
    with real_bench("A"), monkeypatch.context() as patch:
        real_bench("B").close()
        patch.setattr(own_drivers.Dmd, "_open", lambda _: pytest.fail("It was opened."))
        with pytest.raises(labapp.LabappError, match="The camera is in use by another labapp"):
            real_bench("a", dmd=dmd)
    real_bench("A", dmd=dmd).close()


def test_each_simulated_bench_is_its_own():
    with labapp.simulated_bench("sim-spc", (8, 8)), labapp.simulated_bench("sim-spc", (8, 8)) as second:
        assert second.dmd.is_open


def test_a_lock_holds_against_another_process_and_dies_with_it(tmp_path):
    holder = "import sys, labapp.formats.locks as l; held = l.claim_output(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder, "é"], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        with pytest.raises(labapp.LabappError, match="is in use"):
            claim_output(tmp_path / "é")
        other.kill()
    claim_output(tmp_path / "é").close()


def test_work_goes_on_where_no_lock_can_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LABAPP_LOCKS", str(tmp_path / "file" / "folder"))
    with labapp.simulated_bench("sim-spc", (8, 8)) as bench:
        assert labapp.capture(bench, "random:1", tmp_path / "run.h5").complete


def test_a_design_that_is_training_is_not_joined(lab):
    def design(**options):
        return labapp.design("design/recipe.toml", "new", **options)

    def join(progress):
        if progress.stage == "Training":
            with pytest.raises(labapp.LabappError, match="is in use"):
                design(overwrite=True)
            raise CancelledError

    with pytest.raises(CancelledError):
        design(progress=join)
