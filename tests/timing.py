"""Checks of time: how a cost grows, and whether something happens before a deadline."""

import time
import timeit


def cpu_seconds(action, tries=1):
    """The least of some tries. timeit holds off the garbage collector, whose pauses depend on other tests."""
    return min(timeit.repeat(action, timer=time.process_time, number=1, repeat=tries))


def assert_linear(action, size):
    """`action(size)` may take 3 times as long for each item as a tenth of the size does. Quadratic work takes 10."""
    few, many = cpu_seconds(lambda: action(size // 10)), cpu_seconds(lambda: action(size))
    # Below a tenth of a second, the ratio is mostly noise.
    assert many < 30 * few + 0.1, f"{size // 10} items took {few:.3f} s, and {size} took {many:.3f} s"


def within(seconds, condition):
    """Whether `condition()` comes true in that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.005)
    return True
