"""Files go in and come out."""

import random

import pytest

from evalbot import Sandbox, SandboxBusy
from evalbot.protocol.messages import Done, FilePart

pytestmark = pytest.mark.quick


def test_only_what_was_made_or_changed_comes_back(box):
    files = {"in/a.csv": b"1,2\n", "same": b"x", "changed": b"x", "gone": b"x", "é ♥.txt": b""}
    code = """if True:
        import os
        os.mkdir('out'); os.unlink('gone')
        open('out/b.csv', 'w').write(open('in/a.csv').read() * 2)
        open('changed', 'w').write('y'); open('same', 'w').write('x'); open('/tmp/t', 'w').write('x')
        unclosed = open('unclosed', 'w'); unclosed.write('kept'); open('empty', 'w')
    """
    result = box.evaluate(code, files=files)
    assert result.files == {"changed": b"y", "empty": b"", "out/b.csv": b"1,2\n1,2\n", "unclosed": b"kept"}
    assert result.to_json()["files"]["changed"] == "eQ=="


def test_files_come_back_after_an_exception_and_from_a_program(box):
    assert box.evaluate("open('a', 'w').write('x'); 1 / 0").files == {"a": b"x"}
    program = box.compile("open('b', 'wb').write(open('a', 'rb').read() * n)")
    assert program.run({"n": 2}, files={"a": b"x"}).files == {"b": b"xx"}


def test_a_large_csv_goes_in_and_comes_out(box):
    content = random.Random(0).randbytes(30 << 20)
    code = "open('out', 'wb').write(open('in', 'rb').read()[::-1])"
    result = box.evaluate(code, files={"in": content}, time_limit=60)
    assert list(result.files) == ["out"] and result.files["out"] == content[::-1]


def test_a_session_keeps_its_folder_and_reports_each_change_once(box):
    with box.session() as repl:
        assert repl.evaluate("open('a').read()", files={"a": b"1"}).files == {}
        for digit in "234":
            assert repl.evaluate(f"open('a', 'w').write('{digit}')").files == {"a": digit.encode()}
        assert repl.evaluate("open('a').read()").data == "4"
        assert repl.evaluate("1").files == {}


@pytest.mark.parametrize(
    ("files", "error"),
    [
        *[({path: b""}, "relative path") for path in ("/etc/x", "../x", "a/../../x", "", "a//b", "a\0", 7, "\ud800")],
        ({"a": "text"}, "bytes"),
        ({"a": b"", "a/b": b""}, "cannot write"),
        ({"x" * 300: b""}, "too long"),
        ({"a": bytes(65 << 20)}, "64 MB"),
        ({str(n): b"" for n in range(1001)}, "1,000 files"),
        ([b"a"], "map paths"),
    ],
    ids=range(14),
)
def test_bad_files_are_refused_and_nothing_runs(box, files, error):
    result = box.evaluate("print('ran')", files=files)
    assert (result.status, result.output) == ("rejected", "") and error in result.error


def test_what_cannot_come_back_is_counted(box):
    result = box.evaluate("for n in range(1002): open(f'{n:04}', 'w')\nopen('\\udcff', 'w').close()", time_limit=60)
    assert len(result.files) == 1000 and result.output.endswith("past a limit: 3\n")


@pytest.mark.parametrize(
    ("part", "count"), [(FilePart("../x", b""), 1), (FilePart("/x", b""), 1), (FilePart("a", bytes(5000)), 300)]
)
def test_forged_files_are_refused(part, count):
    forged = f"import os; open('a', 'w'); os.write(3, {Done('ok').pack()})\n"
    forged += f"for _ in range({count}): os.write(3, {part.pack()})"
    with Sandbox(policy="kernel-only", scratch_mb=1, warm=False) as box:
        result = box.evaluate(forged)
    assert (result.status, result.files) == ("crashed", {})


def test_forged_files_cannot_name_more_folders_than_a_guest_can_make():
    parts = [FilePart(f"{n}/{'a/' * 500}file", b"") for n in range(9)]
    with Sandbox(policy="kernel-only", warm=False) as box:
        for count, status in (8, "ok"), (9, "crashed"):
            forged = b"".join(message.pack() for message in (Done("ok"), *parts[:count], Done("ok")))
            assert box.evaluate(f"import os; open('a', 'w'); os.write(3, {forged}); time.sleep(60)").status == status


def test_files_count_towards_the_states_memory():
    with Sandbox(state_memory_mb=40) as box, box.session() as repl:
        assert repl.evaluate("open('a', 'wb').write(bytes(10 << 20))").ok
        assert repl.memory_bytes > 10 << 20
        with pytest.raises(SandboxBusy):
            repl.evaluate("open('b', 'wb').write(bytes(40 << 20))")
        assert box.stats().state_bytes == 0 and "lost" in repl.evaluate("1").error
        assert repl.evaluate("import os; os.listdir()").data == []
