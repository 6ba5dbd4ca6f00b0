"""A run has local sockets of its own, and reaches none of the host's."""

import contextlib
import os
import select
import socket
import subprocess
import sys

import pytest

from evalbot.confine import landlock
from tests.runner.conftest import PYTHON
from tests.support import EVALBOT, ROOT

pytestmark = pytest.mark.quick

# The same command, on what it takes for a kernel whose Landlock knows nothing of sockets.
ON_AN_OLDER_KERNEL = """
import sys
from evalbot.cli.jail import main
from evalbot.confine import landlock
landlock.version = lambda: 1
sys.exit(main(sys.argv[1:]))
"""
OLDER = [sys.executable, "-c", ON_AN_OLDER_KERNEL]
MULTIPROCESSING = """
import multiprocessing
if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with context.Manager() as manager, context.Pool(2) as pool:
        print(list(manager.list(pool.map(abs, [-1, -2]))))
"""
# The third client must wait for the server, and the jail must go on answering meanwhile.
WAITING = """
import socket, threading, time
def listener(name):
    server = socket.socket(socket.AF_UNIX)
    server.bind(name)
    server.listen(0)
    return server
busy, idle = listener("/tmp/busy"), listener("/tmp/idle")
first, second, third = (socket.socket(socket.AF_UNIX) for _ in range(3))
first.connect("/tmp/busy")
thread = threading.Thread(target=second.connect, args=["/tmp/busy"])
thread.start()
time.sleep(0.2)
third.connect("/tmp/idle")
print(thread.is_alive())
busy.accept()
thread.join()
print(second.getpeername(), socket.socket(socket.AF_UNIX).connect_ex("/tmp/missing"))
"""


@pytest.fixture(params=[[EVALBOT, "jail"], OLDER], ids=["this", "older"])
def jail(request):
    return request.param


@contextlib.contextmanager
def host_socket(caller, name, kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(name.replace("@", "\0"))
        if name[0] != "@":
            os.chmod(name, 0o777)
            os.chown(name, *caller.ids)
        if kind == socket.SOCK_STREAM:
            server.listen(1000)
        yield server


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.mark.parametrize("flags", ["--public-files", "--chown .", "--read ."])
def test_the_hosts_are_out_of_reach(caller, probe, jail, flags):
    for how, kind in ("stream", socket.SOCK_STREAM), ("datagram", socket.SOCK_DGRAM):
        for name in f"{caller.folder}/{how}", f"@{caller.folder}":
            with host_socket(caller, name, kind) as server:
                assert caller.run(probe, how, name).stdout.split()[1] == "done"
                server.accept()[0].close() if how == "stream" else server.recv(1)
                run = caller.run(*jail, *flags.split(), "--allow-network-access", probe, how, name)
                assert run.stdout.split()[1] != "done"
                assert not was_reached(server)


def test_nor_by_changing_the_address_during_the_call(caller, probe, jail):
    with host_socket(caller, f"{caller.folder}/host") as server:
        caller.run(probe, "race", "own1", "host")
        assert was_reached(server)
    with host_socket(caller, f"{caller.folder}/HOST") as server:
        assert int(caller.run(*jail, "--chown", ".", probe, "race", "own2", "HOST").stdout) > 0
        assert not was_reached(server)


@pytest.mark.parametrize("flags", [[], ["--allow-network-access"]])
def test_its_own_work(caller, probe, jail, flags):
    for name in "/tmp/own", "in-the-tree", f"@{caller.folder}":
        assert caller.run(*jail, *flags, "--chown", ".", probe, "stream", name, "to itself").stdout == "connect done\n"
    assert caller.run(*jail, *flags, probe, "stream", f"@{caller.folder}").stdout != "connect done\n"
    assert caller.owners(".") == {caller.ids}


def test_its_own_datagrams_work_where_the_kernel_can_tell_them_apart(caller):
    run = caller.jail(PYTHON, "-c", "from socket import *; a, b = socketpair(type=SOCK_DGRAM); print(a.send(b'x'))")
    assert run.stdout == ("1\n" if landlock.can_scope_sockets() else "")


def test_multiprocessing(caller, jail):
    run = caller.run(*jail, PYTHON, "-c", MULTIPROCESSING)
    assert (run.stdout, run.stderr) == ("[1, 2]\n", "")


def test_a_connection_can_wait(caller, jail):
    run = caller.run(*jail, PYTHON, "-c", WAITING)
    assert (run.stdout, run.stderr) == ("True\n/tmp/busy 2\n", "")


def test_tcp_is_the_same_on_an_older_kernel(caller, probe):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert caller.run(*OLDER, probe, "tcp", port).stdout == "connect ECONNREFUSED\n"
        assert caller.run(*OLDER, probe, "tcp", port, "to itself").stdout == "connect done\n"
        assert not was_reached(server)
        assert caller.run(*OLDER, "--allow-network-access", probe, "tcp", port).stdout == "connect done\n"


def test_with_no_listener_to_be_had_they_stay_out_of_reach(root, probe):
    with host_socket(root, name := f"{root.folder}/host") as server:
        words = [sys.executable, "-m", "tests.confine.host_without", "listener", *OLDER, "--read", root.folder]
        assert subprocess.check_output([*words, probe, "stream", name], cwd=ROOT, text=True) == "connect EBADF\n"
        assert not was_reached(server)
        assert root.run(probe, "stream", name).stdout == "connect done\n"
