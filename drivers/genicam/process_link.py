"""The link to a real camera, kept in a process of its own.

The GenICam binding holds the interpreter's lock throughout each call. In our process, a producer that hangs would
freeze every thread, the one that cancels included, and one that crashes would take the run with it.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from drivers.errors import DeviceLostError, InstrumentError
from drivers.genicam.harvesters_link import HarvestersLink
from drivers.genicam.link import Feature, RawFrame, Value

_PIPE_BYTES = 2**20
_FROZEN_S = 120.0


class ProcessLink:
    def __init__(self, producer: Path | None, serial: str | None) -> None:
        self._camera = producer, serial
        # Not `multiprocessing`: it would run the user's script a second time.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pipesize=_PIPE_BYTES,
            start_new_session=True,  # Out of reach of the terminal's keys, where the system has sessions.
        )
        self._requests, self._replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)

    def open(self) -> str:
        self._call("connect", *self._camera)
        return self._call("open")

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._process.wait()
        self._replies.close()

    def abort(self) -> None:
        self._process.kill()
        self._process.wait()

    def describe(self, name: str) -> Feature | None:
        return self._call("describe", name)

    def write(self, name: str, value: Value) -> None:
        self._call("write", name, value)

    def execute(self, name: str) -> None:
        self._call("execute", name)

    def start(self, buffers: int) -> None:
        self._call("start", buffers)

    def stop(self) -> None:
        self._call("stop")

    def poll(self, wait_ms: int) -> RawFrame | None:
        return self._call("poll", wait_ms)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            _send(self._requests, (method, arguments))
            reply = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise DeviceLostError(
                "The camera's GenTL producer has crashed. Check the camera's cable and power, then open it again."
            ) from error
        if isinstance(reply, InstrumentError):
            raise reply
        return reply


def serve() -> None:
    """The other end. It closes the camera when the requests end, also because the program that sent them has died."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is for that program to decide.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Producers print.
    # On the main thread harvesters would take Ctrl-C back, and destroy the camera on it.
    answering = threading.Thread(target=_answer, args=(sys.stdin.buffer, replies))
    answering.start()
    while answering.is_alive():
        # Frozen in a producer, it would outlive a killed program and keep the camera. This timer needs no lock.
        faulthandler.dump_traceback_later(_FROZEN_S, exit=True)
        answering.join(1)


def _answer(requests: IO[bytes], replies: IO[bytes]) -> None:
    link = None
    with suppress(EOFError, OSError):
        while True:
            method, arguments = pickle.load(requests)
            reply = None
            try:
                if method == "connect":
                    link = HarvestersLink(*arguments)
                else:
                    reply = getattr(link, method)(*arguments)
            except InstrumentError as error:
                reply = error
            except Exception as error:
                reply = InstrumentError(f"The camera's software failed in '{method}': {error!r}. Try another producer.")
            _send(replies, reply)
    if link is not None:
        link.close()


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
