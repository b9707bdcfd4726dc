"""Everything that the contracts run on by default. A new driver adds one line."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from sim_backend import twins
from tests.drivers import own_driver_rig, rigs, rigs_dmd_camera


@dataclass(frozen=True)
class RigMaker:
    kind: str
    make: Callable
    simulation: dict = field(default_factory=dict)
    """Settings of the simulated bench."""
    sees_the_simulation: bool = True


def _twin(twin_class, **settings):
    @contextmanager
    def make(bench, host):
        yield twin_class(twin_class.Settings(**settings), host, bench)

    return RigMaker(twin_class.kind, make)


RIGS = {
    "dmd-twin": _twin(twins.DmdTwin),
    "alp": RigMaker("dmd", rigs_dmd_camera.alp_dmd, {"dmd_shape": (768, 1024)}),
    "dlpc900": RigMaker("dmd", rigs_dmd_camera.dlpc900_dmd, {"dmd_shape": (1080, 1920)}),
    "camera-twin": _twin(twins.CameraTwin, block_limit=64),
    "genicam": RigMaker("camera", partial(rigs_dmd_camera.genicam_camera, trigger_line="Line1")),
    "stingray": RigMaker("camera", partial(rigs_dmd_camera.genicam_camera, model="stingray")),
    "tlsimu": RigMaker("camera", rigs_dmd_camera.tlsimu_camera, sees_the_simulation=False),
    "viky": RigMaker("camera", rigs_dmd_camera.viky_camera, sees_the_simulation=False),
    "spectrometer-twin": _twin(twins.SpectrometerTwin, block_limit=64),
    "ocean-usb": RigMaker("spectrometer", rigs.ocean_usb),
    "ocean-serial": RigMaker("spectrometer", rigs.ocean_serial),
    "source-twin": _twin(twins.SourceTwin),
    "filter-wheel-twin": _twin(twins.SourceTwin, filters_nm=(450, 550, 650)),
    "cornerstone-260": RigMaker("source", rigs.cornerstone),
    "cornerstone-260b": RigMaker("source", partial(rigs.cornerstone, model="260B")),
    "cornerstone-and-lamp": RigMaker("source", partial(rigs.cornerstone, lamp="operator")),
    "manual": RigMaker("source", rigs.manual_source),
    "detector-twin": _twin(twins.PhotodiodeTwin),
    "34401a": RigMaker("detector", rigs.multimeter_34401a),
    "34465a": RigMaker("detector", rigs.multimeter_34465a),
    "pm100d": RigMaker("detector", rigs.pm100d),
    "own-driver": RigMaker("detector", own_driver_rig.board_photodiode),
    "pm100d-on-usb": RigMaker("detector", rigs.pm100d_on_usb),
}
