"""A real camera: harvesters and a GenTL producer."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from drivers.errors import DeviceLostError, MissingLibraryError, OpenError
from drivers.genicam.link import Feature, RawFrame, Value

_SEARCH_PATH = "GENICAM_GENTL64_PATH"


def find_producer(wanted: Path | None) -> Path:
    """Only one producer is ever loaded, because those for GigE search the network as they start."""
    if wanted is not None and wanted.is_file():
        return wanted.resolve()
    folders = [Path(folder) for folder in os.environ.get(_SEARCH_PATH, "").split(os.pathsep) if folder]
    installed = sorted({file.resolve() for folder in folders for file in folder.glob("*.cti")})
    matches = [file for file in installed if wanted is None or file.name.lower() == wanted.name.lower()]
    if len(matches) == 1:
        return matches[0]
    choices = f" These are installed: {', '.join(map(str, installed))}." if installed else ""
    if matches:
        raise OpenError(f"Set `producer` under [camera] to the camera's GenTL producer.{choices}")
    tried = "; ".join(str(path) for path in [wanted, *folders] if path) or f"{_SEARCH_PATH}, which is empty"
    raise MissingLibraryError(
        "The camera's GenTL producer was not found. Install its maker's software (for a FireWire Stingray, the older "
        f"Vimba with its 1394 transport layer), and set `producer` under [camera] to the .cti file. Tried: {tried}."
        f"{choices}"
    )


class HarvestersLink:
    """A process can open a producer only once, so it has room for one of these."""

    def __init__(self, producer: Path | None, serial: str | None) -> None:
        try:
            with warnings.catch_warnings():  # Importing harvesters changes the filters of the whole process.
                warnings.simplefilter("ignore", DeprecationWarning)
                from genicam import genapi, gentl
                from harvesters import core
        except ImportError as error:
            raise MissingLibraryError(
                f"The GenICam driver needs harvesters ({error}). Run: pip install harvesters==1.4.3 genicam==1.6.0"
            ) from error
        self._genapi, self._gentl, self._core = genapi, gentl, core
        self._vendor_errors = (genapi.GenericException, gentl.GenericException)
        self._producer = find_producer(producer)
        self._serial = serial
        self._harvester = core.Harvester()

    def open(self) -> str:
        device = self._choose(self._scan())
        facts = device.property_dict
        self._identity = " ".join(facts[key] for key in ("vendor", "model", "serial_number") if facts[key])
        try:
            self._acquirer = self._harvester.create(device)
        except self._vendor_errors as error:
            raise OpenError(
                f"The camera {self._identity} cannot be opened ({_brief(error)}). Close the program that holds it."
            ) from error
        return self._identity

    def close(self) -> None:
        with suppress(*self._vendor_errors):
            self._harvester.reset()  # It stops and destroys the camera first, and unloads the producer last.

    def abort(self) -> None:
        """A call that hangs in this process cannot be ended."""

    def describe(self, name: str) -> Feature | None:
        genapi = self._genapi
        with self._talking(f"reading {name}"):
            nodes = self._acquirer.remote_device.node_map
            if not nodes.has_node(name) or not genapi.is_available(node := nodes.get_node(name)):
                return None
            is_writable = genapi.is_writable(node)
            if isinstance(node, genapi.ICommand) or not genapi.is_readable(node):
                return Feature(None, is_writable)
            if isinstance(node, genapi.IEnumeration):
                return Feature(node.value, is_writable, choices=tuple(node.symbolics))
            if isinstance(node, genapi.IInteger | genapi.IFloat):
                has_step = isinstance(node, genapi.IInteger) or node.has_inc()
                return Feature(node.value, is_writable, node.min, node.max, node.inc if has_step else None)
            return Feature(node.value, is_writable)

    def write(self, name: str, value: Value) -> None:
        with self._talking(f"setting {name} to {value}"):
            self._acquirer.remote_device.node_map.get_node(name).value = value

    def execute(self, name: str) -> None:
        with self._talking(f"running {name}"):
            self._acquirer.remote_device.node_map.get_node(name).execute()

    def start(self, buffers: int) -> None:
        with self._talking("starting"):
            self._acquirer.num_buffers = max(buffers, self._acquirer.min_num_buffers)
            self._acquirer.start()

    def stop(self) -> None:
        with self._talking("stopping"):
            self._acquirer.stop()

    def poll(self, wait_ms: int) -> RawFrame | None:
        # `try_fetch` will not do: it answers None for an incomplete frame too, and can time out before it has looked
        # at all, which would hide a stale frame.
        events = self._acquirer._new_buffer_event_monitor_dict[self._acquirer.data_streams[0]]
        with self._talking("fetching a frame"):
            try:
                events.update_event_data(wait_ms)
            except self._gentl.TimeoutException:
                return None
            buffer = events.buffer
            try:
                return self._copy(buffer) if buffer.is_complete() else RawFrame(is_complete=False)
            finally:
                buffer.parent.queue_buffer(buffer)

    def _copy(self, buffer: Any) -> RawFrame:
        def told(fact: str) -> Any:
            with suppress(self._gentl.GenericException):
                return getattr(buffer, fact)

        orders = self._gentl.PIXELENDIANNESS_IDS
        byte_orders: dict[int, Any] = {orders.PIXELENDIANNESS_LITTLE: "little", orders.PIXELENDIANNESS_BIG: "big"}
        code = told("pixel_format")
        return RawFrame(
            # Slicing all of a `bytes` gives the same object, which the producer is about to overwrite.
            data=bytes(memoryview(buffer.raw_buffer)[told("image_offset") : told("size_filled") or None]),
            pixel_format=self._core.dict_by_ints.get(code, f"format {code:#x}") if code else None,
            rows=told("height"),
            columns=told("width"),
            line_padding=told("padding_x") or 0,
            byte_order=byte_orders.get(told("pixel_endianness")),
        )

    def _scan(self) -> list[Any]:
        try:
            self._harvester.add_file(str(self._producer), check_existence=True, check_validity=True)
            self._harvester.update()
        except (OSError, *self._vendor_errors) as error:
            raise MissingLibraryError(
                f"The GenTL producer {self._producer} did not load ({_brief(error)}). "
                "Install the camera maker's software again, in its 64-bit version."
            ) from error
        return self._harvester.device_info_list

    def _choose(self, devices: list[Any]) -> Any:
        serials = [str(device.property_dict["serial_number"]) for device in devices]
        if not devices:
            raise OpenError(
                f"{self._producer.name} finds no camera. Check the cable and power, close other programs that use "
                "the camera, and check that this producer is the one for its interface."
            )
        if self._serial in serials:
            return devices[serials.index(self._serial)]
        if self._serial is None and len(devices) == 1:
            return devices[0]
        problem = "several cameras" if self._serial is None else f"no camera {self._serial}"
        raise OpenError(
            f"{self._producer.name} finds {problem}. Set `serial` under [camera] to one of: {', '.join(serials)}."
        )

    @contextmanager
    def _talking(self, step: str) -> Iterator[None]:
        try:
            yield
        except self._vendor_errors as error:
            raise DeviceLostError(
                f"The camera {self._identity} failed while {step} ({_brief(error)}). "
                "It was most likely unplugged: check its cable and power, then open it again."
            ) from error


def _brief(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
