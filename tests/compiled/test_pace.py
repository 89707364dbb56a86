"""Whether a run shares its launches, on a clock that the test moves."""

import ctypes
from importlib import resources

import pytest
from lowerdeck.backends.llvm import linkable
from lowerdeck.backends.llvm.codegen import object_code
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.runtime.linking import Library

LAUNCHES, ROUND = 4, 2048


class Runs:
    def __init__(self):
        self.clock, self.pace = ctypes.c_int64(1), (ctypes.c_int64 * 8)()
        text = resources.files("lowerdeck.backends.llvm").joinpath("pace.ll").read_text("utf-8")
        address = ctypes.addressof(self.clock)
        now = f"define i64 @now() {{ %t = load i64, ptr inttoptr (i64 {address} to ptr) ret i64 %t }}"
        module = linkable(host_cpu(), [text.replace("internal i1", "zeroext i1").replace("internal ", ""), now], {})
        self.library = Library([object_code(module, host_cpu())], names := ["wants_help", "keep_pace"])
        self.wants_help = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(self.library.address(names[0]))
        self.keep_pace = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self.library.address(names[1]))
        self.by_workers = self.calls_for_help = 0

    def shared(self, count, helped, alone, waking=0):
        """How many launches of each run are shared, if a run takes these microseconds with help and without.

        The workers come only after `waking` launches in a row have asked for them.
        """
        counts = [0] * count
        for run in range(count):
            self.pace[0] = 0
            for _ in range(LAUNCHES):
                counts[run] += (wants := self.wants_help(self.pace))
                self.calls_for_help = (self.calls_for_help + 1) * wants
                self.by_workers += (is_helped := self.calls_for_help > waking)
                self.clock.value += 1000 * (helped if is_helped else alone) // LAUNCHES
            self.keep_pace(self.pace, self.by_workers)
        return counts


@pytest.mark.parametrize(
    ("helped", "alone", "launches"), [(30, 14, 0), (39, 40, 0), (20, 34, LAUNCHES), (90, 170, LAUNCHES)]
)
def test_the_faster_way_takes_nearly_every_run(helped, alone, launches):
    assert Runs().shared(2 * ROUND, helped, alone).count(launches) >= 0.99 * 2 * ROUND


def test_the_choice_follows_the_machine():
    runs = Runs()
    assert [runs.shared(ROUND, helped, 20)[-1] for helped in (30, 12, 30)] == [0, LAUNCHES, 0]


def test_a_long_run_is_never_tried_alone():
    assert set(Runs().shared(ROUND, 120, 110)) == {LAUNCHES}


def test_a_run_that_turns_out_long_gets_help():
    runs = Runs()
    assert runs.shared(100, 30, 14)[-1] == 0
    assert runs.shared(2, 2000, 4000) == [LAUNCHES - 1, LAUNCHES]


def test_workers_that_are_slow_to_wake_are_judged_once_they_have():
    assert Runs().shared(3 * ROUND, 18, 32, waking=100 * LAUNCHES).count(LAUNCHES) >= 0.95 * 3 * ROUND


def test_workers_that_never_come_are_soon_left_alone():
    assert Runs().shared(2 * ROUND, 18, 32, waking=10**9).count(0) >= 0.85 * 2 * ROUND
