import importlib

import msgpack
import pytest

from evalbot import Sandbox
from evalbot.protocol import frames, messages

REQUESTS = [kind for kind in vars(messages).values() if isinstance(kind, type) and hasattr(kind, "handler")]


@pytest.mark.parametrize("kind", REQUESTS)
def test_each_request_names_its_handler(kind):
    module, _, name = kind.handler.rpartition(".")
    assert callable(getattr(importlib.import_module(f"evalbot.guest.{module}"), name))


def test_a_request_is_plain_msgpack():
    packed = messages.Evaluate("1", wants_data=True).pack()
    assert msgpack.unpackb(packed[frames.HEADER_BYTES :])[:5] == ["Evaluate", "1", False, False, True]


def test_an_unknown_request_is_an_error(box):
    with pytest.raises(TypeError, match="not a request"):
        box.send({"op": "evaluate", "code": "1"})

    class Unheard(messages.Request):
        handler = "evaluation.evaluate"

    assert box.send(Unheard()).error == "unknown request Unheard"


@pytest.mark.parametrize("wrong", ["'1010'", "'x101'", "'102'"])
def test_the_probe_is_compared(wrong):
    with Sandbox(policy="kernel-only", warm=False) as box, box.session() as repl:
        code = f"from evalbot.guest import display; display.show = lambda *_: ({wrong}, False)"
        assert repl.evaluate(code).error == "the code left the interpreter unable to evaluate; this line was undone"


def test_forged_progress_cannot_stretch_the_time_limit():
    starts = [messages.EntryStarted(index).pack() for index in range(1, 200)]
    code = f"import os, time\nfor start in {starts}: time.sleep(0.1); os.write(3, start)"
    request = messages.LoadEntries(
        [(code, 1, 0, False, "")] * 200, [60.0] * 200, [], "", seconds=0.2, wants_names=False
    )
    seen = []
    with Sandbox(policy="kernel-only", warm=False) as box:
        assert box.advance(request, time_limit=1, on_progress=seen.append)[0].status == "timeout"
    assert 0 < len(seen) < 20
