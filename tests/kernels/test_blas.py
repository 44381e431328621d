import threading

import numpy as np  # noqa: F401  (loads a BLAS)
import pytest
import scipy.linalg  # noqa: F401  (loads another)
from threadpoolctl import threadpool_info, threadpool_limits

from daskrec.kernels.blas import serial_blas


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    with threadpool_limits(3, "blas"):
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no threads to limit")
        yield


def test_the_limit_lasts_until_the_last_thread_leaves_whichever_entered_first(three_threads):
    entered, leave, seen = threading.Event(), threading.Event(), []

    def work():
        with serial_blas():
            seen.append(blas_threads())
            entered.set()
            leave.wait()

    other = threading.Thread(target=work)
    other.start()
    entered.wait()
    with serial_blas():
        leave.set()
        other.join()
        seen.append(blas_threads())
    assert seen == [{1}, {1}]
    assert blas_threads() == {3}


def test_the_user_can_still_change_the_setting_after_another_thread_held_the_limit(three_threads):
    finished, end = threading.Event(), threading.Event()

    def work():
        serial_blas()(blas_threads)()
        finished.set()
        end.wait()

    other = threading.Thread(target=work)
    other.start()
    finished.wait()
    with threadpool_limits(2, "blas"):
        found = blas_threads()
    end.set()
    assert found == {2}
