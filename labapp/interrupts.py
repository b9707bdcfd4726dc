"""Making sure that Ctrl-C is heard, and that a polite kill or a closed terminal is heard as one."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from drivers.errors import CancelledError

_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def no_interrupt_lost(cancel: threading.Event) -> Iterator[None]:
    """Python drops a Ctrl-C that lands in a finaliser, as h5py runs for each write, and so does some compiled code.

    So each one also sets `cancel`, which ends the work at its next check, and is then raised as what it was.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    is_heard = False

    def hear() -> None:
        nonlocal is_heard
        if not is_heard:
            is_heard = True
            cancel.set()

    def on_signal(*_: object) -> None:
        hear()
        raise KeyboardInterrupt

    def hook(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            hear()
        else:
            outer_hook(unraisable)

    # A signal that the program handles in its own way, or ignores as under nohup, stays so.
    usual = (signal.SIG_DFL, signal.default_int_handler)
    handlers = {ending: signal.getsignal(ending) for ending in _ENDINGS if signal.getsignal(ending) in usual}
    outer_hook, interrupt = sys.unraisablehook, KeyboardInterrupt()
    try:
        sys.unraisablehook = hook
        for ending in handlers:
            signal.signal(ending, on_signal)
        yield
    except CancelledError as error:
        if not is_heard:
            raise
        interrupt.__notes__ = getattr(error, "__notes__", [])
    finally:
        sys.unraisablehook = outer_hook
        for ending, handler in handlers.items():
            signal.signal(ending, handler)
        if is_heard:
            cancel.clear()
    if is_heard:
        raise interrupt
