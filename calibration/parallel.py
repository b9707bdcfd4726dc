"""Spreading numpy work over the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_MAX_THREADS = 8


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """For work made of small matrix products, where BLAS's own threads cost more than they give."""
    return _libraries().limit(limits=1, user_api="blas")


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    # A cluster's job may use only a few of its machine's cores.
    cores = os.process_cpu_count() or 1
    is_nested = threading.current_thread().name.startswith(__name__)
    threads = 1 if is_nested else min(cores, len(items), _MAX_THREADS) or 1
    with one_blas_thread(), ThreadPoolExecutor(threads, __name__) as pool:
        return list(pool.map(work, items) if threads > 1 else map(work, items))
