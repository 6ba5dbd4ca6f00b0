"""The token is safe without the daemon's redacting log, and a malformed one is refused."""

import asyncio
import logging
import subprocess
import traceback

import pytest

from evalbot import AsyncSandbox
from evalbot.adapters.telegram.adapter import serve
from evalbot.adapters.telegram.api import TokenRejected
from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.chat.bot import Bot
from evalbot.chat.overrides import Overrides
from evalbot.definitions import Store
from evalbot.service.secret import Secret
from tests.adapters.telegram.standin import HANG_UP, SECRET, TOKEN, ApiError
from tests.support import EVALBOT


async def test_no_logger_is_given_the_token_at_any_level(standin, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    caplog.set_level(logging.NOTSET)
    standin.fail("getMe", HANG_UP, (502, f"No route for {TOKEN}"))
    standin.fail("deleteWebhook", (200, f"Log in to see {TOKEN}"))
    standin.fail("sendMessage", ApiError(500, f"failed: /bot{TOKEN}/sendMessage"))
    config = TelegramConfig(token=Secret(TOKEN), api_url=standin.url)
    async with AsyncSandbox(warm=False) as box:
        serving = asyncio.create_task(
            serve(TelegramNetwork(config, Overrides()), Bot(box, Store(box.sync, None)), asyncio.Event())
        )
        assert await asyncio.to_thread(standin.ask, "> 1+1") == "2"
        standin.revoke_token()
        with pytest.raises(TokenRejected) as raised:
            await serving
    assert "Calling Bot API endpoint" in caplog.text  # so the library's debug records are among those searched
    assert SECRET not in caplog.text + "".join(traceback.format_exception(raised.value)) + repr(config)


@pytest.mark.parametrize(
    ("token", "url", "key"),
    [(f"bot{TOKEN}", None, "token"), (f"{TOKEN}/x", None, "token"), (TOKEN, "127.0.0.1:1", "api_url")],
)
def test_a_bad_setting_is_named_and_not_repeated(standin, tmp_path, token, url, key):
    config = tmp_path / "config.yaml"
    config.write_text(f"telegram: {{token: '{token}', api_url: '{url or standin.url}'}}")
    check = subprocess.run([EVALBOT, "run", "--config", config, "--check"], capture_output=True, text=True)
    assert check.returncode != 0
    assert f"{key}: expected" in check.stderr
    assert SECRET not in check.stdout + check.stderr
