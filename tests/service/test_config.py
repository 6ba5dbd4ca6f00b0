import re

import msgspec
import pytest
import yaml
from msgspec import inspect

from evalbot import Settings
from evalbot.service.config import Config, ConfigError, load, reloaded
from evalbot.service.secret import Secret
from tests.support import ROOT

SECRET = "hunter2"
NETWORK = "irc:\n  - host: localhost\n    "
EXAMPLE = (ROOT / "config.example.yaml").read_text()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("IRC_PASSWORD", SECRET)
    monkeypatch.setenv("TELEGRAM_TOKEN", f"1:{SECRET}")
    monkeypatch.delenv("NOT_SET", raising=False)

    def read(content):
        (tmp_path / "config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / "config.yaml")

    return read


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sandbox: {timelimit: 5}", ":1: sandbox.timelimit: unknown key; did you mean `time_limit`?"),
        ("discord: {}", "discord: unknown key; the keys here are log_level, "),
        (NETWORK + "nick: a\n    nick: b", ":4: irc[0].nick: is given twice, first on line 3"),
        (NETWORK + "port: 70000", ":3: irc[0].port: must be a whole number, at least 1 and at most 65535"),
        (NETWORK + "port: 1:30", "irc[0].port: must be a whole number"),
        (NETWORK + "tls: maybe", "irc[0].tls: must be true or false"),
        (NETWORK + "admins: alice, bob", "irc[0].admins: must be a list"),
        (NETWORK + "nick: “bot”", "irc[0].nick: use straight quotes"),
        (NETWORK + "ignore: [*!*@host]", "ignore: not valid YAML: put quotes round"),
        (NETWORK + "sasl: {password: ${IRC_PASSWORD}}", "put quotes round a variable"),
        (NETWORK + "password: ${NOT_SET}", "irc[0].password: the environment variable NOT_SET is not set"),
        (NETWORK + "password: ${IRC_PASSWORD:-x}", "irc[0].password: ${ must be followed by"),
        (NETWORK + "password: {file: missing}", "irc[0].password: cannot read its file: No such file"),
        (NETWORK + 'password: "\\ud800"', "irc[0].password: is not valid UTF-8"),
        ("irc: [{nick: a}]", "irc[0]: needs the key `host`"),
        ("irc: {host: a}", "irc: must be a list"),
        ("irc: [{host: a}, {host: b, name: A}]", "irc: two networks are called a"),
        ("sandbox: {time_limit: 5s}", "sandbox.time_limit: must be a number"),
        ("sandbox: {time_limit: nan}", "sandbox.time_limit: must be a number"),
        ("sandbox: {time_limit: true}", "sandbox.time_limit: must be a number"),
        ("sandbox: {time_limit: 1e9}", "sandbox: time_limit must be a number above 0 and at most"),
        ("sandbox: {policy: none}", "sandbox.policy: must be one of restricted, strict, kernel-only"),
        ("sandbox: {modules: [not_installed]}", "modules: not_installed is not installed"),
        ("definition_limits: {file_mb: 0}", "definition_limits: file_mb must be a positive number"),
        ("definitions: config.yaml", "definitions: must be a folder"),
        ("telegram:\n  token: '1:a'\n  chats:\n", "telegram.chats: has no value"),
        ("web:\n", "web: has no value"),
        ("chat:\n\trequests_per_minute: 1", "YAML allows no tabs"),
        ("log_level:\xa0info\nchat: {}", ":1: log_level: not valid YAML: it has a no-break space"),
        ("```yaml\nchat: {}\n```", "remove the lines of backticks"),
        ("just words", "must be keys and values"),
        ("[" * 5000, "nested too deeply"),
        ("irc: [&a {<<: *a}]", "nested too deeply"),
        ("# café".encode("latin-1"), "save it as UTF-8"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: repr(value[-40:]),
)
def test_an_error_names_the_key_and_the_cause(read, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    "channels", ["#a", "[#a]", "[#a, #b]\n    nick: x", '["#a", ##b\n    ]', "\n      - #a", '\n    - "#a"\n    - #b']
)
def test_an_unquoted_channel_is_explained(read, channels):
    with pytest.raises(ConfigError, match=r"channels.*unquoted # as the start of a comment"):
        read(f"{NETWORK}channels: {channels}\n")


@pytest.mark.parametrize(
    "line",
    [
        *(f"password: {form}" for form in ("*S", "&S", "!S", "!a!S x", "@S", '"S', "S: x", "[S]", "{S}", "|S", "%S")),
        "password:S",
        "password S\n    nick: a",
        "sasl: {password:S}",
        "sasl: {password: a,S}",
        "sasl: {password: S}",
        "pasword: S",
        "port: ${IRC_PASSWORD}",
        'admins: ["${IRC_PASSWORD}!"]',
        "ca_file: ${IRC_PASSWORD}",
        "password: {file: S}",
    ],
)
def test_an_error_never_shows_a_secret(read, line):
    with pytest.raises(ConfigError) as raised:
        read(NETWORK + re.sub(r"\bS\b", SECRET, line))
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("text", ["no", "on", "null", "0123", "1.10", "1e3", "0x1F", "12:30", "2024-01-02"])
def test_text_is_taken_as_written(read, text):
    (network,) = read(f"{NETWORK}admins: [{text}]\n    sasl: {{account: {text}, password: '{text}'}}").irc
    assert network.admins == (text,) and network.sasl.account == network.sasl.password.reveal() == text


def test_numbers_booleans_and_keywords_are_read_as_meant(read):
    config = read(f"log_level: DEBUG\n{NETWORK}nick: no\n    tls: No\n    port: '06667'\n    password: 0123")
    (network,) = config.irc
    assert (config.log_level, network.nick, network.tls, network.port) == ("debug", "no", False, 6667)
    assert network.password.reveal() == "0123"


def test_secrets_come_from_the_environment_or_a_file_and_are_not_shown(read, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    config = read(NETWORK + "password: a${IRC_PASSWORD}$b\n    channels: [{name: '#a', password: {file: key}}]")
    assert {secret.reveal() for secret in config.secrets()} == {f"a{SECRET}$b", "from-a-file"}
    assert SECRET not in repr(config)


def test_no_variable_is_expanded_into_the_prelude(read):
    assert read("sandbox: {prelude: 'x = f\"${IRC_PASSWORD}\"'}").sandbox.prelude == 'x = f"${IRC_PASSWORD}"'


def test_paths_are_relative_to_the_file(read, tmp_path):
    assert read("definitions: ./kept").definitions == tmp_path / "kept"


def test_networks_can_share_keys(read):
    config = read("irc:\n  - &first {host: a, nick: shared}\n  - {<<: *first, host: b}")
    assert [(network.host, network.nick) for network in config.irc] == [("a", "shared"), ("b", "shared")]


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "sandbox:\nchat:\nirc:\n"])
def test_every_section_is_optional(read, content):
    assert read(content) == Config()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read(EXAMPLE.replace("\n", "\r\n").encode(encoding)) == read(EXAMPLE)


def choices_of(kind):
    return getattr(kind, "types", [kind])


def keys_of(kind, prefix=""):
    """Each setting's dotted name and type."""
    for choice in choices_of(kind):
        if isinstance(choice, inspect.VarTupleType):
            yield from keys_of(choice.item_type, prefix)
        for field in getattr(choice, "fields", ()):
            yield prefix + field.name, field.type
            yield from keys_of(field.type, f"{prefix}{field.name}.")


def keys_in(data, prefix=""):
    if isinstance(data, list):
        return {key for item in data for key in keys_in(item, prefix)}
    if isinstance(data, dict) and "file" not in data:
        return {key for name, value in data.items() for key in {prefix + name, *keys_in(value, f"{prefix}{name}.")}}
    return set()


def uncommented(text):
    return re.sub(r"(?m)^( *)# ", r"\1", text)


def test_the_example_has_every_key_and_explains_each_value():
    everything = uncommented(uncommented(EXAMPLE))
    assert keys_in(yaml.safe_load(everything)) == {key for key, _ in keys_of(inspect.type_info(Config))}
    assert [line for line in everything.splitlines() if re.match(r"[ -]*\w+: ", line) and "  # " not in line] == []


def test_the_example_is_valid_and_its_values_are_the_defaults(read):
    assert read(EXAMPLE).irc == ()
    config = read(uncommented(EXAMPLE))
    assert (config.chat, config.definition_limits) == (Config().chat, Config().definition_limits)
    assert vars(Settings(**config.sandbox.arguments())) == vars(Settings())
    examples = {"host", "name", "port", "channels", "sasl"}
    for section, skip in (config.irc[0], examples), (config.telegram, {"token"}), (config.web, ()):
        for field in msgspec.structs.fields(section):
            assert field.name in skip or getattr(section, field.name) == field.default, field.name


def test_every_password_and_token_is_a_secret():
    kinds = [kind for key, kind in keys_of(inspect.type_info(Config)) if key.endswith(("password", "token"))]
    assert len(kinds) >= 5 and all(inspect.CustomType(Secret) in choices_of(kind) for kind in kinds)


def test_a_channels_python_must_be_on_offer_and_a_reload_cannot_add_one(read):
    channel = NETWORK + "channels: [{name: '#a', python: other}]\n"
    with pytest.raises(ConfigError, match="`python: other`"):
        read(channel)
    running = read(NETWORK + "channels: []")
    with pytest.raises(ValueError, match="no such name"):
        reloaded(running, read(channel + "sandbox: {pythons: {other: /opt/python}}"))
