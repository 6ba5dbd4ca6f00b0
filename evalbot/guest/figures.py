"""Turns the figures that an evaluation drew into PNG images."""

import hashlib
import io
import sys
from contextlib import suppress
from weakref import WeakKeyDictionary

from matplotlib import pyplot
from matplotlib._pylab_helpers import Gcf
from matplotlib.figure import Figure

from evalbot.protocol.frames import Link
from evalbot.protocol.messages import MAX_IMAGE_BYTES, MAX_IMAGE_SIDE, MAX_IMAGES, Image

# The functions of pyplot that make no sense on an empty figure.
_LABELLING = frozenset({
    *("title", "suptitle", "xlabel", "ylabel", "legend", "grid", "xlim", "ylim", "xticks", "yticks"),
    *("xscale", "yscale", "colorbar", "tight_layout", "savefig"),
})  # fmt: skip


class Gallery:
    """Outside a session: puts the figures aside, for the reply."""

    def __init__(self) -> None:
        self._figures: list[Figure] = []

    def show(self, figures: list[Figure]) -> None:
        self._figures += figures

    def take(self, value: object) -> list[Image]:
        figures, self._figures = self._figures + _close_all(), []
        if isinstance(value, Figure) and value not in figures:
            figures.append(value)
        _say_if_too_many(len(figures))
        return [Image(_png(figure)) for figure in figures[:MAX_IMAGES]]

    def after_error(self) -> None:
        self._figures = []  # or they would turn up with the next row
        _close_all()


class Screen:
    """In a session: sends a figure at once. It stays current until plt.show(), and is sent again if it changes."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._digests: WeakKeyDictionary[Figure, bytes] = WeakKeyDictionary()  # of what was last sent
        self._closed: list[Figure] = []  # by the last plt.show()
        self._reopened = False
        self._count = 0  # in this line

    def show(self, figures: list[Figure]) -> None:
        self._closed = figures or self._closed
        for figure in figures:
            self._send(figure, if_changed=False)

    def start_line(self, names: set[str]) -> None:
        """A line such as `plt.title("Sales")` means the figure that was just shown, not a new and empty one."""
        self._reopened = bool(self._closed) and not pyplot.get_fignums() and only_labels(names)
        if self._reopened:
            pyplot.figure(self._closed[-1])

    def take(self, value: object) -> list[Image]:
        try:
            for figure in dict.fromkeys([*_open_figures(), *self._closed]):
                if figure.stale and figure is not value:
                    self._send(figure, if_changed=True)
            if isinstance(value, Figure):
                self._send(value, if_changed=False)
            _say_if_too_many(self._count)
        finally:
            if self._reopened:
                _close_all()
            self._count, self._reopened = 0, False
        return []

    def after_error(self) -> None:
        with suppress(Exception):  # the line's own error is the one to report
            self.take(None)

    def _send(self, figure: Figure, *, if_changed: bool) -> None:
        try:
            png = _png(figure) if self._count < MAX_IMAGES else b""
        finally:
            figure.stale = False  # also if it cannot be drawn, or every later line would fail
        digest = hashlib.sha256(png).digest()
        if png and if_changed and digest == self._digests.get(figure):
            return
        self._digests[figure] = digest
        self._count += 1
        if png:
            with self._link.lock:
                self._link.send(Image(png, waits=True))
                self._link.receive()


_viewer: Gallery | Screen = Gallery()


def show(*, block: bool | None = None) -> None:
    """Show the open figures and close them, so that the next plot starts a new one."""
    _viewer.show(_close_all())


def start_session(link: Link) -> None:
    global _viewer
    _viewer = Screen(link)


def start_line(names: set[str]) -> None:
    if isinstance(_viewer, Screen):
        _viewer.start_line(names)


def take_images(value: object) -> list[Image]:
    """Those for the reply to code that gave `value`."""
    return _viewer.take(value)


def after_error() -> None:
    _viewer.after_error()


def only_labels(names: set[str]) -> bool:
    """Whether code with these names only adds labels and the like to the current figure."""
    functions = {name for name in names if callable(vars(pyplot).get(name))} - {"show"}
    return bool(functions) and functions <= _LABELLING


def _open_figures() -> list[Figure]:
    """Without making any of them current, as pyplot.figure would."""
    return [manager.canvas.figure for _, manager in sorted(Gcf.figs.items())]


def _close_all() -> list[Figure]:
    figures = _open_figures()
    pyplot.close("all")
    return figures


def _say_if_too_many(count: int) -> None:
    if count > MAX_IMAGES:
        print(f"Only the first {MAX_IMAGES} of {count} figures are shown.", file=sys.stderr)


def _png(figure: Figure) -> bytes:
    """At a lower resolution if need be, to fit the limits."""
    dpi = min(figure.dpi, MAX_IMAGE_SIDE / max(figure.get_size_inches()))
    while True:
        file = io.BytesIO()
        with pyplot.rc_context({"savefig.bbox": "standard"}):  # a tight box can be any size
            figure.savefig(file, format="png", dpi=dpi, pil_kwargs={"compress_level": 2})
        if file.tell() <= MAX_IMAGE_BYTES:
            return file.getvalue()
        dpi *= 0.8 * (MAX_IMAGE_BYTES / file.tell()) ** 0.5
