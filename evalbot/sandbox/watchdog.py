"""Follows one request to one child: keeps the clock, caps the bytes, answers its calls, and makes the Result."""

from __future__ import annotations

import codecs
from time import monotonic, thread_time

from evalbot.protocol import messages
from evalbot.protocol.frames import ProtocolError
from evalbot.sandbox import transfer
from evalbot.sandbox.process import Ended
from evalbot.sandbox.result import Result
from evalbot.sandbox.timer import OwnTimer, Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import Done, Progress, Request
    from evalbot.sandbox.callbacks import HostCalls
    from evalbot.sandbox.literals import Status
    from evalbot.sandbox.process import Process
    from evalbot.sandbox.settings import Settings
    from evalbot.sandbox.stop import Stop

STOPPED = "KeyboardInterrupt: stopped"

_GUEST_STATUSES = ("ok", "error", "rejected", "memory", "incomplete")  # the rest are the supervisor's to give
_WITH_FILES = ("ok", "error")
_FILES_SECONDS = 2  # for each way, beside the time limit
_MAX_PAYLOAD_BYTES = 5 << 20  # data or an image; the texts come on top
_MAX_INDENT = 200  # Python's own limit on open brackets
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Verdict(Exception):
    """The supervisor ends the evaluation, with this status and error."""


class Watchdog:
    def __init__(
        self,
        child: Process,
        settings: Settings,
        stop: Stop,
        time_limit: float | None = None,
        ask: Callable[[str], str | None] | None = None,
        on_output: Callable[[str], object] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        on_image: Callable[[bytes], object] | None = None,
    ) -> None:
        self._child, self._settings, self._stop = child, settings, stop
        self._ask, self._on_output, self._on_progress, self._on_image = ask, on_output, on_progress, on_image
        self._time_limit = time_limit or settings.time_limit
        self._timer = Timer(self._time_limit)
        self._max_text = 2 * settings.output_limit + 65536
        self._output = bytearray()
        self._shown = 0
        self._images: list[bytes] = []
        self._reply: Outward | None = None
        self._files: transfer.ReceivedFiles | None = None
        self._entries = 0  # that have started
        self._calls: HostCalls | None = None
        self.host_calls = 0
        self.is_last_row = False
        self.row_values = b""
        self.finished = False  # the child answered by itself, and can be asked again

    def follow(
        self, request: Request, files: Mapping[str, bytes] | None = None, *, already_sent: bool = False
    ) -> Result:
        self._stop.watch(self._child.kill)
        try:
            if files:
                self._put_files(files)
            result = self._until_done(request, already_sent)
            if getattr(request, "wants_files", False) and result.status in _WITH_FILES and self._child.scratch.usage():
                result.files = self._collect_files(flush=type(request) is not messages.RunLine)
            self.finished = True
        except Verdict as verdict:
            result = Result(verdict.args[0], error=verdict.args[1])
        except TimeoutError:
            result = self._cut_short("timeout", f"time limit exceeded ({self._time_limit:g} s)")
        except Ended:
            result = self._cut_short("crashed", "the process crashed")
        except ProtocolError as error:
            result = self._cut_short("crashed", f"the process broke the protocol: {error}")
        finally:
            self._stop.unwatch(self._child.kill)
            if self._calls:
                self._calls.end()
        if self._stop.is_set():
            result, self.finished = Result("error", error=STOPPED), False
        if self._output:
            result.output, _ = codecs.utf_8_decode(self._output, "replace", False)
            result.truncated |= result.status == "output_limit"
            if result.type == "NoneType" and result.value == "None":
                result.value = None
        self._timer.expired()
        result.seconds = self._timer.used
        return result

    def _until_done(self, request: Request, already_sent: bool = False) -> Result:
        child = self._child
        if not already_sent:
            child.send(request)
        if child.is_keepable:
            child.thaw()
        max_bytes = _MAX_PAYLOAD_BYTES + 16 * self._max_text
        while True:
            match message := child.receive(self._timer, max_bytes, self._take_output):
                case messages.Done():
                    return self._result(request, message)
                case messages.Progress() if isinstance(request, messages.LoadEntries):
                    self._take_progress(request, message)
                case messages.Image():
                    self._take_image(message.png)
                    if message.waits:
                        child.send(messages.ImageTaken())
                case _ if type(message) is request.reply and not self._reply:
                    self._reply = message
                case _ if self._timer.expired():  # the rest can be sent without end
                    raise TimeoutError
                case messages.FilePart() if self._files:
                    self._files.add(message)
                case messages.Output():
                    self._take_output(message.text)
                case messages.InputCall():
                    child.send(messages.InputAnswer(self._answer_input(message.prompt)))
                case messages.HostCall() | messages.HostPoll():
                    self._take_host_call(message)
                case messages.RowValues():
                    self.row_values = message.values
                case messages.LastRow():
                    self.is_last_row = True
                case _:
                    raise ProtocolError("an unexpected message")

    def _put_files(self, files: Mapping[str, bytes]) -> None:
        self._timer.limit = self._time_limit + _FILES_SECONDS
        for request in transfer.put_requests(files):
            if not (result := self._until_done(request)).ok:
                raise Verdict("memory" if result.status == "memory" else "rejected", result.error)
        self._timer.limit = self._time_limit + min(self._timer.used, _FILES_SECONDS)

    def _collect_files(self, *, flush: bool) -> dict[str, bytes]:
        self._timer.limit += _FILES_SECONDS
        self._files = transfer.ReceivedFiles(self._settings.scratch_limit)
        if not (result := self._until_done(messages.CollectFiles(flush))).ok:
            raise Verdict("memory" if result.status == "memory" else "crashed", result.error)
        return self._files.whole()

    def _cut_short(self, status: Status, error: str) -> Result:
        self._child.kill()
        try:
            self._child.drain_output(self._take_output)
        except Verdict:
            pass
        return Result(status, error=error)

    def _take_output(self, chunk: bytes) -> None:
        free = self._settings.output_limit - len(self._output)
        self._output += chunk[:free]
        if self._on_output:
            text, used = codecs.utf_8_decode(self._output[self._shown :], "replace", False)
            self._shown += used
            self._on_output(text)
            self._timer.expired(was_polling=False)
        if len(chunk) > free:
            raise Verdict("output_limit", f"output limit exceeded ({self._settings.output_limit:,} bytes)")

    def _take_progress(self, request: messages.LoadEntries, progress: Progress) -> None:
        """Each entry has its own limit, within a time limit that starts afresh for as long as entries may start."""
        if isinstance(progress, messages.EntryStarted):
            if progress.index != self._entries or progress.index >= len(request.entries):
                raise ProtocolError("an entry out of order")
            self._entries += 1
            self._timer.limit = min(self._timer.used, request.seconds) + self._time_limit
            child = self._child.pid
            self._timer.inner = OwnTimer(request.limits[progress.index], lambda: [child])
        else:
            self._timer.inner = None
            if self._timer.expired():
                raise TimeoutError
        if self._on_progress:
            self._on_progress(progress)

    def _take_image(self, image: bytes) -> None:
        """Only the header is read: a decoder is for the viewer's own sandbox to run."""
        sides = int.from_bytes(image[16:20]), int.from_bytes(image[20:24])
        if not image.startswith(_PNG_START) or not all(0 < side <= messages.MAX_IMAGE_SIDE for side in sides):
            raise ProtocolError("not a PNG image of an allowed size")
        if len(image) > messages.MAX_IMAGE_BYTES or len(self._images) == messages.MAX_IMAGES:
            raise ProtocolError("images past the limit")
        self._images.append(image)
        if self._on_image:
            self._on_image(image)
            self._timer.expired(was_polling=False)

    def _answer_input(self, prompt: str) -> str | None:
        if not self._ask:
            return None
        worked = thread_time()
        try:
            return self._ask(prompt[: self._settings.output_limit])
        finally:
            self._timer.used += thread_time() - worked  # or asking in a loop would stretch the limit
            self._timer.skip()

    def _take_host_call(self, call: messages.HostCall | messages.HostPoll) -> None:
        if self._calls is None:
            from evalbot.sandbox.callbacks import HostCalls

            self._calls = HostCalls(self._settings.host, self._stop)
        answer: messages.HostAnswer | None
        if isinstance(call, messages.HostPoll):
            answer = self._calls.poll(call.number)
        else:
            self.host_calls += 1
            if self.host_calls > self._settings.max_host_calls:
                raise Verdict("rejected", f"host call limit exceeded ({self._settings.max_host_calls:,} calls)")
            answer = self._calls.call(call, deadline=monotonic() + self._timer.limit - self._timer.used)
        if self._timer.expired(was_polling=False):
            raise TimeoutError
        if answer:
            self._child.send(answer)

    def _result(self, request: Request, done: Done) -> Result:
        status: Any = done.status
        if status not in _GUEST_STATUSES or (status == "incomplete" and type(request) is not messages.RunLine):
            raise ProtocolError("a status that is not the guest's to give")
        result = Result(status, images=self._images)
        vars(result).update(vars(done))
        if self._child.message_size > self._max_text:
            for name, value in vars(done).items():
                if type(value) is str:
                    setattr(result, name, value[: self._max_text])
        if result.indent:
            result.indent = max(0, min(result.indent, _MAX_INDENT))
        if status == "memory":
            result.error = f"memory limit exceeded ({self._settings.memory_limit_mb:g} MB)"
        elif status in ("error", "rejected") and not result.error:
            result.error = status
        if request.reply and status == "ok":
            if not self._reply:
                raise ProtocolError("no reply")
            result.data = self._reply
        elif not getattr(request, "wants_data", False):
            result.data = None
        elif type(result.data) is bytes:
            from evalbot.protocol import data

            try:
                result.data = data.decode(result.data)
            except data.DataError as error:
                result.data, result.data_error = None, str(error)
        return result
