"""Assertions that several IRC tests make."""


def assert_unanswered(witness, channel, speaker, *lines):
    """The speaker sends these raw lines, and the bot says nothing to them or in the channel.

    The witness then has the bot do slower work than theirs, twice over, so an answer would have come by the end.
    """
    witness.sync()
    speaker.sync()
    speaker.send(*lines)
    heard = speaker.sync()
    for _ in range(2):
        witness.say(channel, "> time.sleep(0.05) or 'witness'")
        while "'witness'" not in (line := witness.reply()).params[-1]:
            heard.append(line)
    heard += speaker.sync()
    answers = [line for line in heard if line.nick == witness.bot and line.command in ("PRIVMSG", "NOTICE")]
    assert [line for line in answers if "'witness'" not in line.params[-1]] == []


def is_refused(client, channel):
    """Whether the bot refuses this client a moderator's command."""
    assert client.ask(channel, "@let moderated = 1").startswith("Defined")
    client.ask(channel, "@reset")
    return client.ask(channel, "> moderated") == "1"
