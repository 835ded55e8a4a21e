from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from vitag_edge.phones.clock import SenderClock

delays = st.lists(st.floats(0, 0.15), min_size=40, max_size=40)
origins = st.floats(-1e9, 1e9)


@settings(derandomize=True)
@given(origins, delays)
def test_the_offset_is_off_by_no_more_than_a_recent_delay(origin, delays):
    clock = SenderClock()
    for n, delay in enumerate(delays):
        clock.observe(origin + 0.2 * n, 0.2 * n + delay)
        assert -1e-6 <= clock.offset_s + origin <= min(delays[max(0, n - 4) : n + 1]) + 1e-6


@settings(derandomize=True)
@given(origins, origins, delays, st.floats(0.999, 1.001))
def test_any_step_or_drift_is_followed_within_three_seconds(before, after, delays, rate):
    clock = SenderClock()
    for n, delay in enumerate(delays):
        clock.observe((before if n < 25 else after) + rate * 0.2 * n, 0.2 * n + delay)
    assert after + rate * 0.2 * 39 + clock.offset_s == approx(0.2 * 39, abs=0.16)


def test_the_backlog_after_a_long_stall_is_not_taken_for_fresh():
    clock = SenderClock()
    clock.observe(100.0, 0.0)
    for n in range(1, 300):
        clock.observe(100 + n / 10, 30 + n / 1e4)
    assert clock.offset_s == -100
