"""Reading an HDF5 file's metadata in a child process first, because damaged metadata can hang or crash HDF5.

A hang inside HDF5 holds the GIL and ignores signals, so only another process can be given a timeout. One child serves
all files of a process, and an unchanged file is probed once.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

_MAX_CACHED_RESULTS = 50_000

_logger = logging.getLogger(__name__)


def is_metadata_damaged(path: Path, first_bytes: bytes) -> bool:
    """Whether reading the metadata of `path` fails, crashes or times out. `first_bytes` are the start of the file."""
    status = path.stat()
    # The checksum notices a change within the resolution of the file system's timestamps.
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, zlib.crc32(first_bytes)
    return _get_prober(os.getpid()).probe_file(str(path.absolute()), version)


class _Prober:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._results: dict[tuple[str, tuple[int, ...]], bool] = {}
        atexit.register(self._stop_process)

    def probe_file(self, path: str, version: tuple[int, ...]) -> bool:
        with self._lock:
            if (path, version) not in self._results:
                if (reply := self._send_request(path)) == b"unopened":
                    return False  # The caller's own attempt reports why.
                if len(self._results) >= _MAX_CACHED_RESULTS:
                    self._results.clear()
                self._results[path, version] = reply != b"intact"
            return self._results[path, version]

    def _send_request(self, path: str) -> bytes:
        reply = b""
        try:
            if self._process is None or self._process.poll() is not None:
                self._start_process()
            assert self._process and self._process.stdin and self._process.stdout  # noqa: PT018
            self._process.stdin.write(f"{json.dumps(path)}\n".encode())
            self._process.stdin.flush()
            reply = self._process.stdout.readline().strip()
        except OSError as error:
            _logger.warning("Cannot start %s (%s), so %s is read without a timeout.", sys.executable, error, path)
            return b"unopened"
        finally:
            if not reply:  # After an interrupt, the pending reply would be taken for that of the next file.
                self._stop_process()
        return reply

    def _start_process(self) -> None:
        self._stop_process()
        script = Path(__file__).with_name("hdf5_probe_worker.py")
        module_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=script.parent,  # Windows cannot delete the working directory of a process.
            env=os.environ | {"PYTHONPATH": module_path, "OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert self._process.stdout is not None
        if b"ready" not in (line.strip() for line in self._process.stdout):
            raise ChildProcessError("it exited at start-up")

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()


@cache
def _get_prober(_process_id: int) -> _Prober:
    """A forked process must not share its parent's child."""
    return _Prober()
