"""The nodes of the stand-in cameras, and how their pixels travel. It shares nothing with the driver's decoder."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from drivers.genicam.link import Feature

Model = Literal["modern", "older", "stingray", "free-running"]


def _choice(*choices: str) -> Feature:
    return Feature(choices[0], choices=choices)


def nodes_of(model: Model, shape: tuple[int, int]) -> dict[str, Feature]:
    """As another program might have left them: cropped, with the automatics and a gamma on."""
    rows, columns = shape
    common = {
        "Height": Feature(8, True, 8, rows, 2 - rows % 2),
        "Width": Feature(8, True, 8, columns, 1 if columns % 4 else 4),
        "OffsetY": Feature(2, True, 0, rows, 2),
        "OffsetX": Feature(4, True, 0, columns, 4),
        "ExposureAuto": _choice("Continuous", "Off"),
        "GainAuto": _choice("Continuous", "Off"),
        "AcquisitionMode": _choice("Continuous", "SingleFrame"),
        "PixelFormat": _choice("Mono8", "Mono10", "Mono10p", "Mono12", "Mono12p", "Mono12Packed", "Mono14", "Mono16"),
        "SensorBits": Feature(14, False, 14, 14, 1),
    }
    exposure = Feature(10_000.0, True, 33.0, 67e6, 1.0)
    current = {"ExposureTime": exposure, "Gain": Feature(6.0, True, 0.0, 24.4), "Gamma": Feature(0.45, True, 0.0, 4.0)}
    triggers = {
        "TriggerSelector": _choice("AcquisitionStart", "FrameStart"),
        "TriggerMode": _choice("Off", "On"),
        "TriggerSource": _choice("Line1", "Software"),
        "TriggerActivation": _choice("FallingEdge", "RisingEdge"),
    }
    match model:
        case "modern":
            return common | current | triggers | {"TriggerSoftware": Feature()}
        case "older":
            names = {"ExposureTimeAbs": exposure, "GainRaw": Feature(300, True, 192, 1023, 1)}
            return common | names | triggers | {"GammaEnable": Feature(True), "TriggerSoftware": Feature()}
        case "stingray":
            firewire = {
                "PixelFormat": _choice("Mono8", "Mono12Packed", "Mono16"),
                "TriggerSelector": _choice("AcquisitionStart", "ExposureStart", "ExposureActive"),
                "TriggerSource": _choice("InputLines", "Software"),
                "IIDCMode": _choice("Mode0"),
                "Gamma": Feature(0.0, True, 0.0, 1.0),
                "LUTEnable": Feature(True),
                "HighSNRImages": Feature(4, True, 0, 256, 1),
            }
            return common | current | triggers | firewire
        case "free-running":
            return common | current | {"AcquisitionMode": Feature("Continuous", False, choices=("Continuous",))}


def to_bytes(samples: NDArray[np.uint16], pixel_format: str, padding: int = 0, *, is_big_endian: bool = False) -> bytes:
    """`samples` already have the format's depth."""
    if padding:
        lines = (to_bytes(line, pixel_format, is_big_endian=is_big_endian) for line in samples)
        return b"".join(line + b"\xa5" * padding for line in lines)
    flat = samples.ravel()
    if pixel_format == "Mono12Packed":
        first, second = np.append(flat, flat[: flat.size % 2]).reshape(-1, 2).T
        triples = np.column_stack([first // 16, second % 16 * 16 + first % 16, second // 16])
        return triples.astype(np.uint8).tobytes()[: (3 * flat.size + 1) // 2]
    if pixel_format.endswith("p"):
        bits = np.unpackbits(flat.astype("<u2").view(np.uint8).reshape(-1, 2), axis=1, bitorder="little")
        return np.packbits(bits[:, : depth_of(pixel_format)], bitorder="little").tobytes()
    return flat.astype("u1" if pixel_format == "Mono8" else ">u2" if is_big_endian else "<u2").tobytes()


def depth_of(pixel_format: str) -> int:
    return int("".join(filter(str.isdigit, pixel_format)))
