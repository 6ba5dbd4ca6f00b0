from itertools import islice

from evalbot.service.backoff import backoff


def test_delays_grow_by_the_factor_up_to_the_longest():
    assert list(islice(backoff(0.25, 3), 6)) == [0.25, 0.5, 1, 2, 3, 3]
    assert list(islice(backoff(2, 300, factor=3), 7)) == [2, 6, 18, 54, 162, 300, 300]


def test_a_long_outage_does_not_overflow():
    assert next(islice(backoff(0.25, 30), 10_000, None)) == 30


def test_jitter_only_lengthens_and_does_not_accumulate():
    delays = list(islice(backoff(8, 100, factor=1, jitter=0.25), 1000))
    assert 8 <= min(delays) < 8.5 and 9.5 < max(delays) <= 10
