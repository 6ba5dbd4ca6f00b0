"""An input that breaks a promise is saved in found/, where test_fuzz.py replays it from then on."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["evalbot"]):
    from tests.fuzz.seeds import SEEDS
    from tests.fuzz.targets import TARGETS

if len(sys.argv) != 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: python -m tests.fuzz {'|'.join(TARGETS)} SECONDS")
name, seconds = sys.argv[1:]
corpus = Path(tempfile.gettempdir(), f"evalbot-fuzz-{name}")  # it grows from run to run
corpus.mkdir(mode=0o700, exist_ok=True)
for number, seed in enumerate(SEEDS[name]):
    (corpus / f"seed-{number}").write_bytes(seed)
flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={Path(__file__).parent}/found/{name}-"]
atheris.Setup([sys.argv[0], *flags, str(corpus)], TARGETS[name])
atheris.Fuzz()
