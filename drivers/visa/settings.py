"""What the bench file and the driver each say about a VISA connection."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from drivers.instrument import Instrument


class VisaSettings(Instrument.Settings):
    resource: str = Field(min_length=1)
    visa_library: str = ""
    timeout_s: float = Field(default=3.0, gt=0, le=600)
    baud_rate: int = Field(default=9600, ge=300, le=921_600)
    parity: Literal["none", "even", "odd"] = "none"

    @field_validator("resource")
    @classmethod
    def _port_as_resource(cls, resource: str) -> str:
        port = re.fullmatch(r"COM(\d+)|(/dev/[^:]+)", resource, re.IGNORECASE)
        return f"ASRL{port[1] or port[2]}::INSTR" if port else resource


class Marker(NamedTuple):
    """A query, and a pattern that matches its reply and that of no other query that the driver sends."""

    query: str
    reply: str


@dataclass(frozen=True)
class Dialect:
    """What one family of devices needs of its connection."""

    name: str
    markers: tuple[Marker, Marker]
    terminator: str = "\n"
    stop_bits: Literal["one", "two"] = "one"
    flow_control: Literal["none", "dtr_dsr"] = "none"
    serial_clear: str = ""
    """What stands for a device clear on a serial port."""
    serial_greeting: tuple[str, ...] = ()
    """Commands without which it ignores a serial port."""
    reads_gpib_bytewise: bool = False
    open_advice: str = ""
