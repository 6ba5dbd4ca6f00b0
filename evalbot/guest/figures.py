"""Turns the figures that an evaluation drew into PNG images."""

import io
import sys

from matplotlib import pyplot
from matplotlib.figure import Figure

from evalbot.protocol.messages import MAX_IMAGE_BYTES, MAX_IMAGE_SIDE, MAX_IMAGES, Image


class Gallery:
    """Stands in for pyplot.show: puts the open figures aside for the reply, so the next plot starts a new one."""

    def __init__(self) -> None:
        self._figures: list[Figure] = []

    def __call__(self, *, block: bool | None = None) -> None:
        self._figures += [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")

    def take(self) -> list[Figure]:
        self()
        figures, self._figures = self._figures, []
        return figures


def discard() -> None:
    _take()


def take_images(value: object) -> list[Image]:
    """The figures drawn since the last reply, and `value` if it is one from an earlier line."""
    figures = _take()
    if isinstance(value, Figure) and value not in figures:
        figures.append(value)
    if len(figures) > MAX_IMAGES:
        print(f"Only the first {MAX_IMAGES} of {len(figures)} figures are shown.", file=sys.stderr)
    return [Image(_png(figure)) for figure in figures[:MAX_IMAGES]]


def _take() -> list[Figure]:
    return pyplot.show.take() if isinstance(pyplot.show, Gallery) else []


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
