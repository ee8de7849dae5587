"""Work is shared among as many threads as BLAS may use, and gives the same bits on any number."""

from threading import Barrier, get_ident

import pytest
from threadpoolctl import threadpool_limits

from qkfail.simulation.threads import in_parallel, thread_count


def test_a_limit_of_one_keeps_the_work_on_the_callers_thread():
    with threadpool_limits(1):
        assert in_parallel(lambda _: get_ident(), range(3)) == [get_ident()] * 3


def test_items_run_at_once_and_in_order_while_blas_keeps_to_one_thread():
    meeting = Barrier(3, timeout=30)

    def meet(item):
        meeting.wait()
        return item, thread_count(), in_parallel(lambda _: get_ident(), "ab") == [get_ident()] * 2

    with threadpool_limits(3):
        assert in_parallel(meet, range(6)) == [(item, 1, True) for item in range(6)]
        assert thread_count() == 3


def test_an_error_reaches_the_caller_and_leaves_the_threads_usable():
    with threadpool_limits(2):
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda item: 1 / item, [1, 0, 2])
        assert get_ident() not in in_parallel(lambda _: get_ident(), range(2))
