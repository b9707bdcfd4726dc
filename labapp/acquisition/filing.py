"""Storing one frame while the next is exposed. h5py lets other threads run while it writes."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

Filing = Callable[[], None]


@contextmanager
def one_behind() -> Iterator[Callable[[Filing], None]]:
    """Yield a function that starts a filing, and returns once the one before it has ended.

    However the block ends, it waits for every filing that was started. None runs after one that failed.
    """
    latest: Future[None] = Future()
    latest.set_result(None)

    def after(earlier: Future[None], filing: Filing) -> None:
        earlier.result()
        filing()

    def start(filing: Filing) -> None:
        nonlocal latest
        # Handing over comes before waiting, so that a Ctrl-C in the wait does not lose this frame.
        earlier, latest = latest, thread.submit(after, latest, filing)
        earlier.result()

    with ThreadPoolExecutor(1, "filing") as thread:
        yield start
    latest.result()
