"""Figures come as photos, and files as documents."""

import pytest

from tests.adapters.telegram.standin import ApiError, supergroup

PNG = b"\x89PNG\r\n\x1a\n"


def test_figures_are_photos_that_follow_edits_or_files_if_refused(standin, start):
    pytest.importorskip("matplotlib")
    start(sandbox={"modules": ["matplotlib"], "time_limit": 30}).connected()

    def files(kind):
        return [answer for answer in standin.answers_to(message) if kind in answer]

    message = standin.say("> plt.plot([1, 2])", supergroup(1), is_topic_message=True, message_thread_id=7)
    (first,) = standin.wait(lambda: files("photo"))
    assert first["photo"].startswith(PNG)
    assert first["message_thread_id"] == 7

    standin.edit(message, "> plt.plot([2, 1]); plt.figure(); plt.plot([3, 1])")
    standin.wait(lambda: len(files("photo")) == 2)
    assert first not in files("photo")

    standin.fail("sendPhoto", ApiError(400, "Bad Request: PHOTO_INVALID_DIMENSIONS"))
    standin.edit(message, "> plt.plot([1, 1])")
    (document,) = standin.wait(lambda: files("document"))
    assert document["document"].startswith(PNG)
    assert not files("photo")


def test_files_that_the_code_made_are_sent_and_follow_edits(telegram, chat):
    def documents():
        return [(each["filename"], each["document"]) for each in telegram.answers_to(message) if "document" in each]

    message = telegram.say("> open('a.csv', 'w').write('1,2')", chat)
    telegram.wait(lambda: documents() == [("a.csv", b"1,2")])
    telegram.edit(message, "> open('run.bat', 'w').write('x')")
    telegram.wait(lambda: documents() == [("run.bat.txt", b"x")])
