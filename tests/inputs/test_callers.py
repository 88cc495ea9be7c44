import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

from snapshot.inputs.callers import is_in_a_pool


def test_a_thread_that_gives_work_to_a_pool_is_not_in_it():
    def here(*_):
        return is_in_a_pool(sys._getframe())

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        assert executor.submit(here).result() and pool.apply(here)
        assert list(pool.imap(bool, map(here, [1]))) == [True]  # A thread of the pool draws the items.
        assert pool.map(bool, map(here, [1])) == [False]  # The caller does, inside the pool's code.
