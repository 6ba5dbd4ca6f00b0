import time

from evalbot.service.links import Links, LinksConfig


def links_with(**settings):
    return Links(LinksConfig(url="http://127.0.0.1/", port=1, **settings))


def token(link):
    return link.removeprefix("http://127.0.0.1/")


def test_a_flood_stays_within_the_bound_and_evicts_only_its_own():
    links = links_with(memory_mb=16)
    alices = token(links.add(b"mine", "alice"))
    flood = [token(links.add(bytes(1 << 20), "eve")) for _ in range(100)]
    assert links.get(alices).content == b"mine"
    assert [each for each in flood if links.get(each)] == flood[-15:]


def test_links_expire():
    links = links_with(expire_hours=0.2 / 3600)
    old = token(links.add(b"old", "alice"))
    time.sleep(0.25)
    assert links.get(old) is None
    new = token(links.add(b"new", "alice"))
    links.drop_expired()
    assert list(links._linked) == [new]
