"""Each way in that users have, on a usual input and on one ten times its size."""

import asyncio
import base64
import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.measure import Goals, checked, medians, ms, table
from benchmarks.workloads import LARGE, TINY, USUAL
from evalbot import AsyncSandbox, Sandbox
from evalbot.sandbox.threads import Threads
from tests.adapters.irc.client import Client
from tests.adapters.irc.servers import Ngircd
from tests.adapters.telegram.standin import TOKEN, StandIn, user
from tests.daemon import Daemon, Server, TelegramDaemon, launch
from tests.sandbox.processes import pss_mb
from tests.support import EVALBOT, free_port

INPUTS = [TINY, USUAL, LARGE]
WEB_FLAGS = ["--requests-per-minute", 0, "--max-sessions-per-address", 200]


def library(stack):
    box = stack.enter_context(Sandbox())
    session = stack.enter_context(box.session())
    programs = {code: box.compile(code) for code in INPUTS}
    runner = stack.enter_context(asyncio.Runner())
    awaited = runner.run(AsyncSandbox().__aenter__())
    stack.callback(awaited.sync.close)
    return {
        "`Sandbox.evaluate`": lambda code: box.evaluate(code).value,
        "`AsyncSandbox.evaluate`": lambda code: runner.get_loop().run_until_complete(awaited.evaluate(code)).value,
        "`Program.run`": lambda code: programs[code].run().value,
        "a session's line": lambda code: session.evaluate(code).value,
    }


def console(stack):
    bot = stack.enter_context(launch("run", stderr=subprocess.DEVNULL, text=True, bufsize=-1))

    def ask(code):
        print(">", code, file=bot.stdin, flush=True)
        return bot.stdout.readline().strip()

    return {"console, through a pipe": ask}


def irc(stack):
    server = stack.enter_context(Ngircd())
    stack.enter_context(Daemon(server.network())).wait_for("joined #test")
    alice, carol, echo = (stack.enter_context(Client(server.port, nick)) for nick in ("alice", "carol", "echo"))
    alice.join("#test")
    carol.join("#echo")
    echo.join("#echo")
    answers = {code: repr(eval(code)) for code in INPUTS}

    def ask(code):
        alice.say("#test", f"> {code}")
        return alice.answer()

    def round_trip(code):
        carol.say("#echo", f"> {code}")
        echo.expect("PRIVMSG")
        echo.say("#echo", answers[code])
        return carol.expect("PRIVMSG").params[-1]

    return {"IRC": ask, "ngircd's own round trip": round_trip}


def telegram(stack):
    standin = stack.enter_context(StandIn())
    stack.enter_context(TelegramDaemon(standin, log_level="info")).connected()
    senders = map(user, range(1, 10**6))  # a new chat each time, as the bot paces each one
    return {"Telegram (a stand-in API)": lambda code: standin.ask(f"> {code}", sender=next(senders))}


def web(stack):
    server = stack.enter_context(Server(*WEB_FLAGS))
    connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", server.port)))

    def ask(code):
        connection.request("POST", "/api/eval", json.dumps({"code": code}).encode())
        return json.load(connection.getresponse())["value"]

    return {"HTTP": ask, "bubblewrap starting Python": peers.bubblewrap}


def interfaces(goals: Goals) -> None:
    times = {}
    for interface in library, console, irc, telegram, web, lambda stack: {"cold `pyeval -e`": peers.pyeval}:
        with ExitStack() as stack:
            contestants = {name: checked(call, INPUTS) for name, call in interface(stack).items()}
            pause = 0.05 if interface is telegram else 0.01
            columns = [medians(contestants, [code], 80, pause) for code in INPUTS]
        times |= {name: [column[name] for column in columns] for name in contestants}
    table(
        ["interface", f"`{TINY}`", "usual", "ten times usual"], [[name, *map(ms, row)] for name, row in times.items()]
    )
    goals.at_most("IRC: added to the server's", (times["IRC"][0] - times["ngircd's own round trip"][0]) * 1e3, 2, " ms")
    goals.at_least("HTTP: faster than bubblewrap", times["bubblewrap starting Python"][0] / times["HTTP"][0], 8)


def snekbox(goals: Goals) -> None:
    """`POST /eval` as the Python Discord bot sends it, against a jail that starts Python for each script."""
    scripts = {
        "a one-line script": ([], "print(6 * 7)", 6),
        "with pandas": (["--module", "pandas"], "import pandas; print(pandas.Series([40, 2]).sum())", 30),
    }

    def post(connection, code):
        job = {"args": ["main.py"], "files": [{"path": "main.py", "content": base64.b64encode(code.encode()).decode()}]}
        connection.request("POST", "/eval", json.dumps(job).encode(), {"Content-Type": "application/json"})
        assert (reply := json.load(connection.getresponse()))["stdout"] == "42\n", reply

    def start_python(folder, code):
        Path(folder, "main.py").write_text(code)
        command = *peers.BUBBLEWRAP, "--bind", folder, "/home", "--chdir", "/home", sys.executable, "main.py"
        assert peers.output_of(*command) == "42"

    rows = []
    for name, (flags, code, must) in scripts.items():
        with (
            Server(*WEB_FLAGS, *flags) as server,
            closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection,
            tempfile.TemporaryDirectory() as folder,
        ):
            contestants = {"ours": partial(post, connection), "theirs": partial(start_python, folder)}
            ours, theirs = medians(contestants, [code], 30, pause=0.05).values()
        rows.append([name, ms(ours), ms(theirs)])
        goals.at_least(f"`/eval`, {name}: faster than bubblewrap", theirs / ours, must)
    table(["script", "`POST /eval`", "bubblewrap starting Python"], rows)


def fairness(goals: Goals) -> None:
    with (
        Ngircd() as server,
        Daemon(server.network()) as daemon,
        Client(server.port, "alice") as alice,
        Client(server.port, "flooder") as flooder,
    ):
        daemon.wait_for("joined #test")
        for _ in range(15):
            flooder.say("evalbot", "> while True: pass")
        alice.join("#test")
        ask = checked(lambda code: alice.ask("#test", f"> {code}"), [TINY])
        worst = max(medians({"": ask}, [TINY], 1, pause=0.05)[""] for _ in range(120))
    goals.at_most("the slowest reply during another user's endless loops", worst * 1000, 250, " ms")


def memory(goals: Goals) -> None:
    with Ngircd() as server, StandIn() as standin:
        everything = {"telegram": {"token": TOKEN, "api_url": standin.url}, "web": {"port": free_port()}}
        for name, sections in ("IRC", {}), ("IRC, Telegram and the web", everything):
            with Daemon(server.network(), **sections) as daemon:
                daemon.wait_for("joined #test")
                time.sleep(2)
                goals.at_most(f"the idle daemon on {name}, PSS", pss_mb(daemon.process.pid), 120, " MB")
    with Server(*WEB_FLAGS) as server:
        for session in [server.session() for _ in range(200)]:
            for line in "squares = [n * n for n in range(1000)]", "def f(n): return squares[n]\n", "f(9)":
                assert server.evaluate(line, session)["ok"]
        goals.at_most("200 live sessions with their server, PSS", pss_mb(server.process.pid), 1000, " MB")


def jail(goals: Goals) -> None:
    def through(*wrapper):
        return lambda command: subprocess.run([*wrapper, *command], cwd="/", stdout=subprocess.DEVNULL, check=True)

    contestants = {
        "`evalbot jail`": through(EVALBOT, "jail"),
        "bubblewrap": through(*peers.BUBBLEWRAP),
        "bare `python -c pass`": lambda _: through()([sys.executable, "-c", "pass"]),
    }
    commands = [["true"], *(["sh", "-c", f"for n in $(seq {count}); do /bin/true; done"] for count in (10, 100))]
    columns = [medians(contestants, [command], 30, pause=0.03) for command in commands]
    rows = [[name, *(ms(column[name]) for column in columns)] for name in contestants]
    rows[-1][2:] = "", ""
    table(["a whole program", "`true`", "10 commands", "100 commands"], rows)
    ours, _, python = columns[0].values()
    goals.at_most("`evalbot jail true`: bare Python's time", ours / python, 4)


def threads(goals: Goals) -> None:
    """Why AsyncSandbox has a thread pool of its own."""
    with Sandbox() as box, ThreadPoolExecutor(16) as executor, asyncio.Runner() as runner:
        loop = runner.get_loop()
        pools = {"sandbox/threads.py": Threads(16).run, "ThreadPoolExecutor": partial(loop.run_in_executor, executor)}

        async def on(pool, function, count=1):
            await asyncio.gather(*(pool(function) for _ in range(count)))

        def evaluate(pool, code):
            loop.run_until_complete(on(pool, partial(box.evaluate, code)))

        for pool in pools.values():  # as after a busy moment
            loop.run_until_complete(on(pool, partial(time.sleep, 0.05), count=16))
        times = medians({name: partial(evaluate, pool) for name, pool in pools.items()}, [TINY], 300)
    table(["an evaluation through", "time"], [[name, ms(seconds)] for name, seconds in times.items()])
