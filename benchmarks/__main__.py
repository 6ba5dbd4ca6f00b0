"""`python -m benchmarks [SECTION...]` prints the tables of docs/performance.md. Run it on an otherwise idle machine."""

import argparse
import os
import platform
import sys

from benchmarks import chart, definitions, embedding, evaluator, interfaces, pythons
from benchmarks.measure import Goals, table

SECTIONS = {
    section.__name__: section
    for section in (
        *(evaluator.replies, evaluator.cold_start, evaluator.policy),
        *(interfaces.interfaces, interfaces.fairness, interfaces.memory, interfaces.jail, interfaces.threads),
        interfaces.snekbox,
        *(definitions.definitions, definitions.strangers),
        *(embedding.rows, embedding.host_calls, embedding.lines_and_prints, embedding.science),
        *(pythons.pythons, pythons.packages),
    )
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--chart", metavar="PNG", help="draw the section `replies`")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

print(f"CPython {platform.python_version()}, Linux {platform.release()}, {os.cpu_count()} {platform.machine()} cores\n")
goals = Goals()
for name in arguments.sections or SECTIONS:
    times = SECTIONS[name](goals)
    if name == "replies" and arguments.chart:
        chart.draw(times, arguments.chart)
table(["measure", "measured", "must", "met"], goals.rows)
sys.exit(any(met != "yes" for *_, met in goals.rows))
