"""`@bot code`, typed in any chat."""

from tests.adapters.telegram.standin import entity, user


def offered(telegram, text, sender=None):
    (result,) = telegram.inline_answer(telegram.type_inline(text, sender))["results"]
    return result


def test_the_code_and_its_answer_are_offered_as_code_and_not_cached(telegram):
    call = telegram.inline_answer(telegram.type_inline("2**100"))
    assert (call["cache_time"], call["is_personal"]) == (0, True)
    (result,) = call["results"]
    assert result["title"] == str(2**100)
    text = f"> 2**100\n{2**100}"
    assert result["input_message_content"]["message_text"] == text
    assert result["input_message_content"]["entities"] == [entity("code", text, line) for line in text.split("\n")]


def test_it_neither_sees_nor_makes_definitions(telegram):
    sender = user(20)
    telegram.ask("/let hidden = 1", sender=sender)
    assert "NameError" in offered(telegram, "hidden", sender)["title"]
    assert "SyntaxError" in offered(telegram, "/let made = 1", sender)["title"]
    assert "NameError" in telegram.ask("> made", sender=sender)


def test_an_empty_query_offers_nothing(telegram):
    assert telegram.inline_answer(telegram.type_inline(" "))["results"] == []


def test_a_long_answer_is_cut_and_promises_no_more(telegram):
    text = offered(telegram, "print('🙂' * 9000)")["input_message_content"]["message_text"]
    assert text.count("🙂") > 100
    assert "/more" not in text


def test_typing_on_replaces_the_query_and_uses_up_no_rate(standin, start):
    start(chat={"requests_per_minute": 2}, sandbox={"time_limit": 60}).connected()
    standin.type_inline("while 1: pass")
    for number in range(10):
        assert offered(standin, str(number))["title"] == str(number)
    assert len(standin.calls_of("answerInlineQuery")) == 10
    assert standin.ask("> 1+1") == "2"
