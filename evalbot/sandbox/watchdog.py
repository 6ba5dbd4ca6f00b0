"""One request to one child, under the watchdog, up to the verdict."""

from __future__ import annotations

import codecs
from time import monotonic, thread_time

from evalbot.sandbox.process import Ended
from evalbot.sandbox.result import Result
from evalbot.sandbox.timer import Timer
from evalbot.protocol import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from evalbot.sandbox.process import Process
    from evalbot.sandbox.settings import Settings
    from evalbot.sandbox.stop import Stop

STOPPED = "KeyboardInterrupt: stopped"

_GUEST_STATUSES = ("ok", "error", "rejected", "memory", "incomplete")  # the rest are the supervisor's to give
_ANSWERED_WITH_DATA = ("compile", "complete", "inspect", "define", "users", "load", "would_bind")
_MAX_PAYLOAD_BYTES = 5 << 20  # data or an image; the texts come on top
_MAX_INDENT = 200  # Python's own limit on open brackets
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Verdict(Exception):
    """The supervisor ends the evaluation, with this status and error."""


class Conversation:
    def __init__(
        self,
        child: Process,
        settings: Settings,
        stop: Stop,
        time_limit: float | None = None,
        ask: Callable[[Process, str], str | None] | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> None:
        self._child, self._settings, self._stop, self._ask, self._on_output = child, settings, stop, ask, on_output
        self._time_limit = time_limit or settings.time_limit
        self._max_text = 2 * settings.output_limit + 65536
        self._output = bytearray()
        self._shown = 0
        self._images: list[bytes] = []
        self.host_calls = 0
        self._timer = Timer(self._time_limit)
        self.finished = False  # the child answered by itself, and can be asked again

    def hold(self, request: dict[str, Any], *, already_sent: bool = False) -> Result:
        self._stop.watch(self._child.kill)
        try:
            result = self._converse(request, already_sent)
            self.finished = True
        except Verdict as verdict:
            result = Result(verdict.args[0], error=verdict.args[1])
        except TimeoutError:
            result = self._cut_short("timeout", f"time limit exceeded ({self._time_limit:g} s)")
        except Ended:
            result = self._cut_short("crashed", "the process crashed")
        except frames.ProtocolError as error:
            result = self._cut_short("crashed", f"the process broke the protocol: {error}")
        finally:
            self._stop.unwatch(self._child.kill)
        if self._stop.is_set():
            result, self.finished = Result("error", error=STOPPED), False
        if self._output:
            result.output, _ = codecs.utf_8_decode(self._output, "replace", False)
            result.truncated |= result.status == "output_limit"
            if result.type == "NoneType" and result.value == "None":
                result.value = None
        self._timer.expired()
        result.seconds = self._time_limit - self._timer.left
        return result

    def _converse(self, request: dict[str, Any], already_sent: bool) -> Result:
        child = self._child
        if not already_sent:
            child.send(request)
        if child.family:
            child.thaw()
        max_bytes = _MAX_PAYLOAD_BYTES + 16 * self._max_text
        while True:
            kind, *details = child.receive(self._timer, max_bytes, self._take_output)
            if kind == "result":
                return self._read_result(details, request)
            if kind == "image":
                self._take_image(*details)
            elif self._timer.expired():
                raise TimeoutError
            elif kind == "output":
                self._take_output(*details)
            elif kind == "input":
                child.send(self._answer_input(*details))
            elif kind == "call":
                child.send(self._answer_call(*details))
            else:
                raise frames.ProtocolError("an unexpected message")

    def _cut_short(self, status: str, error: str) -> Result:
        self._child.kill()
        try:
            self._child.drain_output(self._take_output)
        except Verdict:
            pass
        return Result(status, error=error)

    def _take_output(self, chunk: bytes) -> None:
        room = self._settings.output_limit - len(self._output)
        self._output += chunk[:room]
        if self._on_output:
            text, used = codecs.utf_8_decode(self._output[self._shown :], "replace", False)
            self._shown += used
            self._on_output(text)
            self._timer.expired(was_polling=False)
        if len(chunk) > room:
            raise Verdict("output_limit", f"output limit exceeded ({self._settings.output_limit:,} bytes)")

    def _take_image(self, image: bytes) -> None:
        """Only the header is read: a decoder is for the viewer's own sandbox to run."""
        sides = int.from_bytes(image[16:20]), int.from_bytes(image[20:24])
        if not image.startswith(_PNG_START) or not all(0 < side <= frames.MAX_IMAGE_SIDE for side in sides):
            raise frames.ProtocolError("not a PNG image of an allowed size")
        if len(image) > frames.MAX_IMAGE_BYTES or len(self._images) == frames.MAX_IMAGES:
            raise frames.ProtocolError("images past the limit")
        self._images.append(image)

    def _answer_input(self, prompt: str) -> str | None:
        if not self._ask:
            return None
        self._timer.expired()
        worked = thread_time()
        try:
            return self._ask(self._child, prompt[: self._settings.output_limit])
        finally:
            self._timer.left -= thread_time() - worked  # or asking in a loop would stretch the limit
            self._timer.skip()

    def _answer_call(self, name: str, arguments: bytes) -> bytes | str:
        from evalbot.sandbox import callbacks

        self.host_calls += 1
        if self.host_calls > self._settings.max_host_calls:
            raise Verdict("rejected", f"host call limit exceeded ({self._settings.max_host_calls:,} calls)")
        deadline = monotonic() + self._timer.left
        answer = callbacks.call_host(self._settings.host, name, arguments, self._stop, deadline)
        if self._timer.expired(was_polling=False):
            raise TimeoutError
        return answer

    def _read_result(self, details: list[Any], request: dict[str, Any]) -> Result:
        result = Result("", images=self._images)
        for name, value in zip(frames.RESULT_FIELDS, details, strict=True):
            if value is not None:
                setattr(result, name, value[: self._max_text] if type(value) is str else value)
        status, op = result.status, request["op"]
        if status not in _GUEST_STATUSES or (status == "incomplete" and op != "line"):
            raise frames.ProtocolError("a status that is not the guest's to give")
        if result.indent:
            result.indent = max(0, min(result.indent, _MAX_INDENT))
        if status == "memory":
            result.error = f"memory limit exceeded ({self._settings.memory_limit_mb:g} MB)"
        elif status in ("error", "rejected") and not result.error:
            result.error = status
        if not (request.get("data") or op in _ANSWERED_WITH_DATA):
            result.data = None
        elif type(result.data) is bytes:
            from evalbot.protocol import data

            try:
                result.data = data.decode(result.data)
            except data.DataError as error:
                result.data, result.data_error = None, str(error)
        return result
