import random
from pathlib import Path

import pytest

from evalbot import Sandbox

CELLS = (Path(__file__).with_name("cells.txt")).read_text().split("----\n")


def sales():
    chance, lines = random.Random(0), ["date,region,product,units,price"]
    for n in range(2000):
        date = f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"
        region, product = chance.choice(["North", "South", "East"]), chance.choice(["Tea", "Café", "Cocoa"])
        lines.append(f"{date},{region},{product},{chance.randint(1, 30)},{chance.randint(5, 40) if n % 50 else ''}")
    return "\n".join(lines).encode()


def test_the_cells_that_a_model_writes_all_run():
    pytest.importorskip("pandas")
    files = {}
    with Sandbox(modules=["pandas", "matplotlib", "openpyxl", "pyarrow"], time_limit=60) as box, box.session() as repl:
        results = [repl.run(cell, files={} if n else {"sales.csv": sales()}) for n, cell in enumerate(CELLS)]
    for result in results:
        files |= result.files
    assert len(CELLS) == 50
    assert [(cell, result.error) for cell, result in zip(CELLS, results, strict=True) if not result.ok] == []
    assert files["monthly.png"].startswith(b"\x89PNG") and "output/North.csv" in files and results[10].images
    assert {row["region"] for row in results[7].data} == {"North", "South", "East"}
