from evalbot.service.rates import MAX_KEYS, RateLimit, Recent


def test_a_rate_refills_evenly_and_saves_up_one_minute_at_most():
    now = 0
    rate = RateLimit(3, lambda: now)
    assert [rate.take("a") for _ in range(4)] == [0, 0, 0, 20]
    now = 15
    assert rate.take("a") == 5
    now = 20
    assert [rate.take("a") for _ in range(2)] == [0, 20]
    now = 1000
    assert [rate.take("a") for _ in range(4)] == [0, 0, 0, 20]


def test_a_rate_forgets_the_quiet_but_not_a_flood():
    rate = RateLimit(1, lambda: 0)
    assert rate.take("quiet") == rate.take("flood") == 0
    for number in range(MAX_KEYS * 2):
        rate.take(number)
        assert rate.take("flood") > 0
    assert rate.take("quiet") == 0


def test_recent_keeps_the_newest_within_its_weight():
    recent = Recent(5, len)
    for key, value in ("a", "xx"), ("b", "xx"), ("a", "x"), ("c", "xxx"):
        recent.put(key, value)
    assert list(recent) == ["a", "c"]
