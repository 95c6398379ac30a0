"""A threaded `map` with bounded prefetching."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Apply `function` on a thread pool. This is `Executor.map(buffersize=)`, which Python 3.12 lacks.

    Args:
        function: Called once per item.
        items: The inputs, of which at most `worker_count + 1` are read ahead of the consumer.
        worker_count: The number of threads.

    Yields:
        The results, in the order of `items`.
    """
    items = iter(items)
    pool = ThreadPoolExecutor(worker_count)
    try:
        pending = deque(pool.submit(function, item) for item in itertools.islice(items, worker_count + 1))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, item) for item in itertools.islice(items, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
