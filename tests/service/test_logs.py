import subprocess
import sys

SCRIPT = r"""
import asyncio, logging, threading, urllib.parse, warnings
from evalbot.service.logs import set_up_logging
from evalbot.service.secret import Secret

secret = "hun:t\\er/é2" + "-tail"
set_up_logging("debug", [Secret("hun"), Secret(secret)])
log = logging.getLogger("evalbot.test")

def fail(*_):
    raise RuntimeError(secret)

class Unraisable:
    __del__ = fail

log.debug("plain %s, repr %r, bytes %r, url %s", secret, secret, secret.encode(), urllib.parse.quote(secret))
log.info("wrong format %d", secret)
log.info("said %s", "hi\n2027-01-01 ERROR forged\x1b[2J\ud800")
logging.getLogger("library").debug("encoded in its own way")
logging.getLogger("library").warning("library %s", secret)
warnings.warn(secret)
try:
    try:
        fail()
    except RuntimeError as error:
        raise ValueError("\nforged\x1b") from error
except ValueError:
    log.exception("caught")
thread = threading.Thread(target=fail)
thread.start()
thread.join()
Unraisable()
fail()
"""


def test_no_secret_and_no_forged_line_reaches_the_log_by_any_path():
    log = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    assert "plain [secret], repr '[secret]', bytes b'[secret]', url [secret]" in log
    assert "wrong format" in log and "library [secret]" in log and "UserWarning: [secret]" in log
    assert log.count("RuntimeError: [secret]") == 4
    assert "-tail" not in log and "its own way" not in log
    assert r"hi\n2027-01-01 ERROR forged\x1b[2J\ud800" in log
    assert "\x1b" not in log and "\nforged" not in log
