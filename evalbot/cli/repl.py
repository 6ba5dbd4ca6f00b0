"""pyeval on a terminal."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.key_binding.bindings.completion import generate_completions
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers.python import PythonLexer

from evalbot import Result, Sandbox, Session, State, Stop
from evalbot.cli.streams import write
from evalbot.text import visible

INDENT = "    "


class Repl:
    def __init__(self, box: Sandbox, state: State | None, report: Callable[[Result], object]) -> None:
        self._session = box.session(self._input, self._print, state=state)
        self._report, self._version = report, box.version
        self._open_line = ""  # what has been printed since the last newline
        self._editor: PromptSession[str] = PromptSession(
            lexer=PygmentsLexer(PythonLexer),
            history=_history(),
            completer=_Names(self._session),
            complete_while_typing=False,
            key_bindings=_keys(),
        )

    def run(self, files: dict[str, bytes]) -> None:
        print(f"Python {self._version} in a jail. Tab completes, Ctrl-C stops a line, Ctrl-D leaves.", flush=True)
        with self._session:
            if files and not (put := self._session.run("", files=files)).ok:
                self._report(put)
                return
            while True:
                try:
                    result = self._read_and_evaluate()
                except EOFError:
                    return
                except KeyboardInterrupt:
                    continue
                if result.exited:
                    return
                result.output = ""  # it was shown as it came
                self._report(result)

    def _read_and_evaluate(self) -> Result:
        text = ""
        while not text.strip():
            text = self._editor.prompt(">>> ", prompt_continuation="... ")
        while (result := self._evaluate(text)).status == "incomplete":
            indent = INDENT * (result.indent or 0)
            line = self._editor.prompt("... ", default=indent, prompt_continuation="... ")
            is_blank = line == indent or (indent and not line.strip())
            text += "\n" if is_blank else f"\n{line}"
        return result

    def _evaluate(self, text: str) -> Result:
        stop = Stop()
        usual = signal.signal(signal.SIGINT, lambda *_: stop.set())
        try:
            return self._session.evaluate(text, stop=stop, data=False)
        finally:
            signal.signal(signal.SIGINT, usual)
            if self._open_line or stop.is_set():
                self._print("\n")

    def _print(self, text: str) -> None:
        write(sys.stdout, text)
        self._open_line = (self._open_line + text).rpartition("\n")[2]

    def _input(self, prompt: str) -> str:
        # The editor draws from the left margin, over whatever was printed there as a prompt.
        message, self._open_line = self._open_line + prompt, ""
        print(end="\r", flush=True)
        return PromptSession[str]().prompt(visible(message, keep="\n\t"))


class _Names(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.get_word_before_cursor(pattern=re.compile(r"^[\w.]*"))
        for name in self._session.complete(document.text_before_cursor):
            yield Completion(name, -len(typed), display=name.rpartition(".")[2])


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("tab")
    def indent_or_complete(event: KeyPressEvent) -> None:
        if event.current_buffer.document.current_line_before_cursor.strip():
            generate_completions(event)
        else:
            event.current_buffer.insert_text(INDENT)

    @keys.add("backspace")
    def dedent_or_erase(event: KeyPressEvent) -> None:
        before = event.current_buffer.document.current_line_before_cursor
        event.current_buffer.delete_before_cursor((len(before) - 1) % len(INDENT) + 1 if before.isspace() else 1)

    return keys


def _history() -> History:
    folder = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "evalbot")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "history").touch(mode=0o600)
    except OSError:
        return InMemoryHistory()  # a read-only home is no reason to refuse a prompt
    return FileHistory(folder / "history")
