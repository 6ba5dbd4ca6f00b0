"""Several Pythons in one sandbox."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalbot import AsyncSandbox, Sandbox, SandboxBusy, SandboxError
from tests.sandbox.processes import in_session
from tests.sandbox.test_interpreters import VERSION, environment, script
from tests.sandbox.test_packages import install
from tests.support import bare_python, wait_until

OURS = f"{sys.version_info.major}.{sys.version_info.minor}" + "t" * ("t" in sys.abiflags)


@pytest.fixture(scope="module")
def pythons():
    return {"new": bare_python("3.15"), "free": bare_python("3.14t")}


def test_each_answers_to_its_name(pythons):
    with Sandbox(pythons=pythons) as box:
        assert box.pythons == box.under("new").pythons == [OURS, "new", "free"]
        assert [box.under(name).evaluate(VERSION).data for name in box.pythons] == [OURS, "3.15", "3.14t"]
        assert box.version.startswith(sys.version.split()[0]) and box.under("free").version.endswith("t")
        assert box.under("default") is box.under("new").under(OURS) is box
        assert box.under("new") is box.under("free").under("new")
        with pytest.raises(ValueError, match=f"no Python called '/bin/sh'; there is {OURS}, new, free"):
            box.under("/bin/sh")


def test_the_default_gives_way_to_a_name_that_is_taken(pythons):
    with Sandbox(pythons={OURS: pythons["new"]}, warm=False) as box:
        assert box.pythons == [box.version, OURS]
        assert box.under(OURS).evaluate(VERSION).data == "3.15"


def test_it_starts_at_its_first_use_and_closes_with_its_parent(pythons, tmp_path):
    shim = script(tmp_path / "shim", f'touch {tmp_path}/started; exec {pythons["new"]} "$@"')
    with Sandbox(pythons={"new": shim, "unused": shim}) as box:
        other = box.under(box.pythons[1])
        assert box.evaluate("1").ok and not (tmp_path / "started").exists()
        with other:
            assert other.evaluate("1").ok and (tmp_path / "started").exists()
        session = box.under("new")._supervisor.base().origin.session
        assert in_session(session)
    wait_until(lambda: not in_session(session))
    for name in "new", "unused":
        with pytest.raises(SandboxError, match="closed"):
            box.under(name).evaluate("1")


def test_one_that_cannot_start_fails_alone(tmp_path):
    with Sandbox(pythons={"gone": tmp_path / "gone"}) as box:
        with pytest.raises(SandboxError, match="gone is no usable Python"):
            box.under("gone").evaluate("1")
        assert box.evaluate("1").ok and box.stats().running == 0


def test_the_limit_on_running_is_shared(pythons):
    release = threading.Event()
    with Sandbox(pythons=pythons, max_running=1, host={"wait": release.wait}) as box, ThreadPoolExecutor() as pool:
        first = pool.submit(box.under("new").evaluate, "wait(60)", time_limit=60)
        wait_until(lambda: box.stats().running == 1)
        second = pool.submit(box.evaluate, "1")
        wait_until(lambda: box.stats().waiting == 1)
        release.set()
        assert first.result().ok and second.result().ok


def test_the_limit_on_states_is_shared(pythons):
    with Sandbox(pythons=pythons, max_states=1) as box:
        with box.under("new").session() as first, box.session() as second:
            assert first.evaluate("x = 1").ok and box.stats().state_bytes > 0
            with pytest.raises(SandboxBusy):
                second.evaluate("x = 1")
        with box.under("free").session() as third:
            assert third.evaluate("x = 1").ok


def test_a_forked_application_still_shares_them(pythons):
    with Sandbox(pythons=pythons, warm=False) as box:
        assert box.under("new").evaluate("1").ok
        if (child := os.fork()) == 0:
            try:
                with box.under("new").session() as session:
                    os._exit(0 if session.evaluate("x = 1").ok and box.stats().states == 1 else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_a_module_is_missing_only_where_it_is_not_installed(pythons, tmp_path):
    python, site = environment(tmp_path, pythons["new"])
    install(site, "theirs", {"theirs.py": "answer = 42"})
    modules = ["theirs", "iniconfig"]
    with Sandbox(pythons={"new": python}, modules=modules, star_imports=modules) as box:
        other = box.under("new")
        assert (box.modules, other.modules) == (["iniconfig"], ["theirs"])
        assert other.evaluate("answer").data == 42 and box.evaluate("IniConfig").ok
        assert box.evaluate("import theirs").error == "ModuleNotFoundError: No module named 'theirs'"
        missing = other.evaluate("import iniconfig")
        assert missing.error == missing.traceback.splitlines()[-1] == "ModuleNotFoundError: No module named 'iniconfig'"
    with pytest.raises(ValueError, match="misspelt is not installed in any of the Pythons"):
        Sandbox(pythons={"new": python}, modules=["misspelt"])


async def test_awaited(pythons):
    async with AsyncSandbox(pythons=pythons) as box:
        assert box.under(box.pythons[0]) is box
        assert (await box.under("free").evaluate(VERSION)).data == "3.14t"
    with pytest.raises(SandboxError, match="closed"):
        await box.under("free").evaluate("1")
