"""What chat says about definitions that touch other people, or that cannot be kept."""

import pytest


async def test_a_value_that_cannot_be_kept_is_said_to_change(room):
    assert await room.say("@let u = uuid.uuid4()") == "Defined u (entry 1)"
    assert await room.say("@let rng = random.Random()") == (
        "Defined rng (entry 2; rng may depend on the clock or entropy, and change at a reload)"
    )


async def test_a_hidden_module_is_said_to_be_somebodys(room):
    assert await room.say("@let import cmath as math", "mallory") == "Defined math (entry 1; hides the module math)"
    note = "math is mallory's, from entry 1, and not the module"
    assert await room.say("> math.sqrt(4)") == f"(2+0j) ({note})"
    assert await room.say("@let r = lambda: math.sqrt(4)") == f"Defined r (entry 2; {note})"
    for text in "> r()", ":t r()", "> math.floor(1)", "@doc math.sqrt":
        assert note in await room.say(text)
    assert await room.say("> 1 + 1") == "2"


async def test_touching_anothers_name_is_said(room):
    await room.say("@let a = b = c = 1")
    assert await room.say("@let a = 2; del b", "bob") == "Defined a (entry 2; replaces alice's a; removes alice's b)"
    assert await room.say("@let a = 3", "bob") == "Defined a (entry 3)"
    assert await room.say("@undefine c", "bob") == "Undefined c (removes alice's c)"
    await room.say("@let d = a")
    reply = await room.say("@revert 3", "op", is_admin=True)
    assert reply == "Took back entry 3 (a) (it was bob's; changes the value of d)"


@pytest.mark.parametrize(
    ("code", "what"),
    [
        ("x = pathlib.Path('notes').write_text('a')", "a file behind"),
        ("x = pathlib.Path('/tmp/folder').mkdir()", "a file behind"),
        ("x = tempfile.TemporaryFile()", "a file or a pipe open"),
        ("x = open(os.__file__)", "a file or a pipe open"),
        ("x = os.pipe()", "a file or a pipe open"),
        ("x = threading.Thread(target=time.sleep, args=[50], daemon=True); x.start()", "a thread running"),
        ("x = concurrent.futures.ThreadPoolExecutor(); x.submit(int).result()", "a thread running"),
    ],
)
async def test_a_channel_keeps_only_names(room, code, what):
    assert (await room.say(f"@let {code}")).startswith(f"Refused: that would leave {what}, and only names are kept")
    assert await room.say("@defs") == "Nothing is defined here."


@pytest.mark.parametrize(
    "code",
    [
        r"with tempfile.TemporaryFile() as f: x = f.write(b'a')",
        r"p = pathlib.Path('notes'); x = p.write_text('a'); p.unlink()",
        r"with concurrent.futures.ThreadPoolExecutor() as pool: x = pool.submit(int, '1').result()",
        r"x = await asyncio.to_thread(int, '1')",
        r"db = sqlite3.connect(':memory:'); x = db.execute('select 1').fetchone()[0]",
    ],
)
async def test_a_definition_may_use_files_and_threads_while_it_runs(room, code):
    assert (await room.say(f"@let {code}")).startswith("Defined")
    room.restart()
    assert await room.say("> x") == "1"
