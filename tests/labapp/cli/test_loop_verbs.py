import numpy as np
import pytest

import labapp


def test_the_demo_leaves_files_that_every_other_verb_takes(labapp_json, tmp_path):
    result = labapp_json("demo --steps 4")
    assert result["psnr_db"] > max(25, result["uncalibrated_psnr_db"] + 5)
    assert result["spectrometer_sam_rad"] < 0.3
    assert (tmp_path / result["report"]).read_text(encoding="utf-8").count("data:image/png") == 11
    assert "already exists" in labapp_json("demo -o demo", 1)["error"]

    checked = labapp_json("check demo/bench.toml --calibration demo/calibration.h5")
    assert checked["ok"] is True
    assert checked["drift_cells"] < 0.02
    command = "reconstruct demo/run.h5 --calibration demo/calibration.h5 --decoder demo/decoder.safetensors -o cube.mat"
    assert labapp_json(command)["seconds"] > 0
    assert labapp_json("evaluate demo/design")["psnr_db"] > 22
    assert labapp_json("info demo/decoder.safetensors")["origin"]["runs"] == [str(tmp_path / "demo" / "run.h5")]
    np.testing.assert_allclose(labapp.read_cube("cube.mat").data, labapp.read_cube("demo/cube.npz").data, atol=1e-3)
    assert (
        labapp_json("export cube.mat -o cube.hdr")["shape"] == labapp_json("info cube.hdr")["shape"] == [128, 128, 31]
    )
    np.save("codes.npy", np.ones((2, 128, 128), bool))
    labapp_json("predict demo/calibration.h5 --apertures codes.npy --wavelength 550 -o frames.npy")
    assert np.load("frames.npy").shape == (2, 412, 412)

    bench_file = tmp_path / "demo" / "bench.toml"
    bench_file.write_text(bench_file.read_text().replace("# rotation_deg = 45", "defocus_cells = 0.5"))
    assert labapp_json("check demo/bench.toml --calibration demo/calibration.h5", 1)["ok"] is False


def test_the_single_pixel_demo(labapp_json):
    result = labapp_json("demo --system spc --steps 40")
    assert result["shots"] == 512
    assert result["spectrometer_sam_rad"] < 0.05
    assert labapp.read_cube("demo/spectral/cube.npz").data.shape == (31, 32, 32)
    assert result["psnr_db"] > 27  # A sixth of the usual training gives 29 dB.


def test_a_single_pixel_camera_calibrates_with_another_sensor(labapp_json):
    labapp_json("init sim-spc --size 8x8 -o bench.toml")
    assert labapp_json("calibrate bench.toml --sensor spectrometer -o calibration.h5")["held_out_error"] < 0.02
    assert labapp_json("check bench.toml --calibration calibration.h5")["ok"] is True
    labapp_json("capture bench.toml --apertures hadamard --sensor spectrometer -o spectral.h5")
    result = labapp_json("reconstruct spectral.h5 --calibration calibration.h5 -o cube.npz")
    assert (result["shape"], result["units"]) == ([8, 8, 31], "reflectance")
    labapp_json("capture bench.toml --apertures hadamard -o grey.h5")
    assert (
        "for the spectrometer" in labapp_json("reconstruct grey.h5 --calibration calibration.h5 -o a.npz", 1)["error"]
    )


@pytest.mark.parametrize(("options", "frames"), [("", 37), ("--filters 420,480,550,620,690", 28)])
def test_a_plan_is_plain_csv(labapp_json, tmp_path, options, frames):
    assert labapp_json(f"frames plan --size 32x48 --wavelengths 400:700:10 -o plan {options}")["frames"] == frames
    header, first, *_, last = (tmp_path / "plan" / "frames.csv").read_text().splitlines()
    assert header == "pattern,frame,wavelength_nm,bandwidth_nm,exposure_ms,source_power"
    assert labapp.read_apertures(tmp_path / "plan" / first.split(",")[0]).shape == (1, 32, 48)
    assert last.split(",")[2] == ""
    assert "01.tif is missing" in labapp_json("frames fit plan -o calibration.h5", 1)["error"]
