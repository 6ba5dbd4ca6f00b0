import re

import pytest

from evalbot.service import config


def load(tmp_path, settings, host="127.0.0.1"):
    path = tmp_path / "config.yaml"
    path.write_text(f"irc:\n  - host: {host}\n    {settings}\n")
    return config.load(path).irc[0]


def test_defaults(tmp_path):
    network = load(tmp_path, "")
    assert (network.network, network.tls, network.address) == ("127.0.0.1", True, ("127.0.0.1", 6697))
    assert network.tls_context().check_hostname
    assert load(tmp_path, "tls: false").address == ("127.0.0.1", 6667)


@pytest.mark.parametrize("host", ["irc.test:6697", "ircs://irc.test", "127.0.0.1:6667", "a..test"])
def test_a_host_is_a_bare_name(tmp_path, host):
    with pytest.raises(config.ConfigError, match="bare name"):
        load(tmp_path, "", host)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("channels: [python]", "starts with #"),
        ('channels: ["#a,#b"]', "one name"),
        ('channels: ["#a hunter2"]', "password"),
        ("channels:\n      - #python", "comment"),
        ('channels: [{name: "#a", password: "hunter2 and more"}]', "one word"),
        ('nick: "a\\r\\nQUIT"', "nick"),
        ('password: "hunter2\\nQUIT"', "one line"),
        (f"realname: {'♥' * 200}", "400 bytes"),
        ('admins: ["*!*@host"]', "services accounts"),
        ("sasl: {password: hunter2}", "account"),
        ("sasl: {mechanism: external}", "client_cert"),
        ("ca_file: missing.pem", "missing.pem"),
        ("client_cert: config.yaml", "PEM"),
        ("tls: false\n    ca_file: ca.pem", "tls: true"),
        ("send_interval: -1", "send_interval"),
        ("chanels: []", "chanels"),
    ],
)
def test_a_wrong_setting_is_named_and_no_password_is_shown(tmp_path, settings, complaint):
    with pytest.raises(config.ConfigError, match=re.escape(complaint)) as raised:
        load(tmp_path, settings)
    assert "hunter2" not in str(raised.value)
