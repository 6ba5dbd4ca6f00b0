"""Compiled programs, host calls and the science libraries."""

import tempfile
from functools import partial

from pydantic_monty import Monty

from benchmarks import peers
from benchmarks.measure import Goals, checked, medians, ms, rate, table
from benchmarks.workloads import HELD_OUT, SCIENCE, TINY
from evalbot import Sandbox

FORMULA = "round(price * quantity * (1 - discount), 2)"


def rows(goals: Goals) -> None:
    inputs = [{"price": n / 7, "quantity": n % 9, "discount": 0.1} for n in range(10_000)]
    expected = [eval(FORMULA, dict(row)) for row in inputs]

    def check(values):
        assert values == expected

    def checkout_per_row(rows):
        values = []
        for row in rows:
            with pool.checkout() as session:
                values.append(session.feed_run(FORMULA, inputs=row))
        check(values)

    def one_session(rows):
        with pool.checkout() as session:
            check([session.feed_run(FORMULA, inputs=row) for row in rows])

    with Sandbox() as box, Monty() as pool:
        program, compiled = box.compile(FORMULA), compile(FORMULA, "formula", "eval")
        contestants = {
            "`Program.map`": lambda rows: check([result.data for result in program.map(rows)]),
            "Monty, a checkout per row": checkout_per_row,
            "Monty, one session for all rows": one_session,
            "a plain `eval` loop, unconfined": lambda rows: check([eval(compiled, {}, row) for row in rows]),
        }
        times = medians(contestants, [inputs], 3)
    table(["10,000 rows", "rows a second"], [[name, f"{len(inputs) / each:,.0f}"] for name, each in times.items()])
    ours, monty, *_ = times.values()
    goals.at_least("`Program.map`: Monty's rate, a checkout per row", monty / ours, 2)


def host_calls(goals: Goals) -> None:
    calls, host = 500, {"measure": len}
    code = f"sum([measure(items) for _ in range({calls})])"

    def ours(items):
        assert box.evaluate(code, {"items": items}).data == calls * len(items)

    def monty(items):
        assert peers.monty(pool, code, inputs={"items": items}, external_lookup=host) == str(calls * len(items))

    with Sandbox(host=host) as box, Monty() as pool:
        small, large = (medians({"evalbot": ours, "Monty": monty}, [list(range(size))], 15) for size in (10, 100))
    table(
        ["one host call", "with 10 numbers", "with 100"],
        [[name, ms(small[name] / calls), ms(large[name] / calls)] for name in small],
    )


def lines_and_prints(goals: Goals) -> None:
    printed = []
    prints, expected = "for n in range(5000): print(n)", "".join(f"{n}\n" for n in range(5000))

    def our_prints(code):
        assert box.evaluate(code).output == expected

    def montys_prints(code):
        printed.clear()
        peers.monty(pool, code, print_callback=lambda stream, text: printed.append(text))
        assert "".join(printed) == expected

    with Sandbox() as box, Monty() as pool:
        with box.session() as ours, pool.checkout() as montys:
            calls = {"ours": lambda code: ours.run(code).value, "Monty": lambda code: repr(montys.feed_run(code))}
            lines = medians({name: checked(call, HELD_OUT) for name, call in calls.items()}, HELD_OUT, 20)
        output = medians({"ours": our_prints, "Monty": montys_prints}, [prints], 30)
    table(
        ["", "evalbot", "Monty"],
        [["a session's line", *map(ms, lines.values())], ["5,000 `print` calls", *map(ms, output.values())]],
    )


def science(goals: Goals) -> None:
    def ours(code):
        result = box.evaluate(code)
        assert result.ok and len(result.images) == code.startswith("plt"), result

    lines = []
    with (
        Sandbox(modules=["numpy", "sympy", "matplotlib"]) as box,
        Sandbox() as plain,
        tempfile.TemporaryDirectory() as cache,
    ):
        # The peer keeps matplotlib's font cache between runs, as a real deployment would.
        wrapper = [*peers.BUBBLEWRAP, "--bind", cache, "/cache", "--setenv", "MPLCONFIGDIR", "/cache"]
        for name, (imports, code) in SCIENCE.items():
            ending = ", plt.savefig(io.BytesIO(), format='png')" * (name == "plot")
            peer = partial(peers.python, f"({code}{ending})", imports, wrapper)
            peer()
            times = medians({"ours": ours, "peer": lambda _, peer=peer: peer()}, [code], 11, pause=0.05)
            lines.append([name, ms(times["ours"]), ms(times["peer"])])
            goals.at_least(f"{name}: faster than bubblewrap", times["peer"] / times["ours"], 5 if ending else 30)
        tiny = medians({"with": box.evaluate, "without": plain.evaluate}, [TINY], 100, pause=0.02)
        rates = {"with": rate(box.evaluate, [SCIENCE["numpy"][1]], 4), "without": rate(plain.evaluate, [TINY], 4)}
    table(["science", "evalbot", "bubblewrap, importing the library"], lines)
    table(
        ["sandbox", f"`{TINY}`, idle", "sustained (with them, a line of numpy)"],
        [[f"{name} the three libraries", ms(tiny[name]), f"{rates[name]:,.0f}/s"] for name in tiny],
    )
