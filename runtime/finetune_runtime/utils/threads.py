"""Work in other threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    """Nothing waits for it at the exit."""
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """In order. Unlike a pool's `map`, it takes an item only when a thread is about to be free."""
    with ThreadPoolExecutor(threads) as pool:
        under_way = deque[Future[R]]()
        for item in items:
            if len(under_way) == threads:
                yield under_way.popleft().result()
            under_way.append(pool.submit(function, item))
        yield from (future.result() for future in under_way)
