"""The built-in systems and tasks, by the names that recipes use."""

from calibration.design.cassi import AnyBench, TextbookSystem
from calibration.design.coded_depth import CodedDepth
from calibration.design.doe import DoeSystem
from calibration.design.picture_tasks import Classes, GreyImages
from calibration.design.segmentation import Segmentation
from calibration.design.spc import SpcSystem
from calibration.design.system import System
from calibration.design.task import Spectral, Task
from calibration.design.tmca import Tmca

SYSTEMS: dict[str, type[System]] = {
    "cassi": TextbookSystem,
    "any-cassi": AnyBench,
    "spc": SpcSystem,
    "tmca": Tmca,
    "doe": DoeSystem,
    "coded-depth": CodedDepth,
}
TASKS: dict[str, type[Task]] = {
    "spectral": Spectral,
    "image": GreyImages,
    "classes": Classes,
    "segmentation": Segmentation,
}
