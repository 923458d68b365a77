import gc
import os
import sys
import time

import pytest

from conjugauge.commands.background import in_background
from conjugauge.models.numerics.threads import ahead, cores

forks = pytest.mark.skipif(sys.platform != "linux" or cores() < 2, reason="the work stays here")


@forks
def test_the_work_is_done_in_another_process():
    with in_background(os.getpid) as result:
        assert result() != os.getpid()


@forks
def test_work_whose_process_dies_is_done_here():
    here = os.getpid()
    with in_background(lambda: "done" if os.getpid() == here else os._exit(1)) as result:
        assert result() == "done"


@forks
def test_work_whose_process_stalls_is_done_here(monkeypatch):
    monkeypatch.setattr("conjugauge.commands.background.PATIENCE_SECONDS", 0.1)
    here = os.getpid()
    with in_background(lambda: "done" if os.getpid() == here else time.sleep(600)) as result:
        assert result() == "done"


@forks
def test_the_copy_does_not_finalise_the_garbage_that_it_inherits(tmp_path):
    class Sampler:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    gc.disable()
    try:
        sampler = Sampler()
        sampler.cycle = sampler
        del sampler
        with in_background(gc.collect) as result:
            result()
        assert not list(tmp_path.iterdir())
    finally:
        gc.enable()
        gc.collect()


def test_an_error_is_raised_where_the_result_is_asked_for():
    with in_background(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_work_that_is_not_needed_is_stopped(tmp_path):
    with in_background(lambda: (time.sleep(0.3), (tmp_path / "late").touch())):
        pass
    time.sleep(0.6)
    assert not (tmp_path / "late").exists()


def test_reading_ahead_keeps_the_order_of_items_and_errors():
    def items():
        yield from range(10)
        raise ValueError("the eleventh")

    seen = []
    with pytest.raises(ValueError, match="eleventh"):
        seen.extend(ahead(items(), 4))
    assert seen == list(range(10))
