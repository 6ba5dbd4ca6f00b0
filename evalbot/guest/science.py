"""Loads numpy, sympy and matplotlib in the base state, which has no writable folder, and warms them."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Collection
from typing import Any


def load_matplotlib() -> None:
    import atexit
    import logging
    import shutil
    import tempfile

    os.environ.update(MPLBACKEND="agg", MPL_IGNORE_SYSTEM_FONTS="1")
    # It refuses to start without a folder for its font list, but does without the list if it cannot save it there.
    make_folder = tempfile.mkdtemp
    tempfile.mkdtemp = lambda **options: "/nonexistent"  # type: ignore[assignment]
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        import matplotlib.pyplot
    finally:
        tempfile.mkdtemp = make_folder
    atexit.unregister(shutil.rmtree)  # of that folder

    from evalbot.guest.figures import Gallery

    matplotlib.pyplot.show = Gallery()  # type: ignore[assignment]


def warm(libraries: Collection[str]) -> None:
    """Use each as a user would, so that its lazy imports and tables are ready."""
    if "numpy" in libraries:
        for name in ("numpy.fft", "numpy.linalg", "numpy.ma", "numpy.polynomial", "numpy.random"):
            __import__(name)
        _warm_numpy(sys.modules["numpy"])
    if "sympy" in libraries:
        _warm_sympy(sys.modules["sympy"])
    if "matplotlib" in libraries:
        _warm_matplotlib(sys.modules["matplotlib.pyplot"])


def _warm_numpy(np: Any) -> None:
    grid = np.arange(4.0).reshape(2, 2)
    # The first product makes BLAS map its buffer, which would otherwise count against each child's memory limit.
    repr([np.linalg.inv(grid), np.ones((200, 200)) @ np.ones((200, 200)), np.median(grid), np.unique([1, 1])])


def _warm_sympy(sp: Any) -> None:
    t = sp.Dummy()
    results = [
        sp.integrate(t * sp.exp(t), t),
        sp.solve(t**2 - 3, t),
        sp.simplify(sp.tan(t) * sp.cos(t)),
        sp.limit(sp.log(t) / t, t, sp.oo),
        sp.factor(t**3 - 8),
        sp.Matrix([[t, 1], [1, 2]]).inv(),
        sp.sympify("2/7").evalf(),
    ]
    repr(results)


def _warm_matplotlib(plt: Any) -> None:
    from matplotlib import font_manager

    plt.plot([0, 1], label="a")
    plt.legend()
    plt.savefig(io.BytesIO(), format="png")
    plt.close("all")
    # Open fonts are open files, whose positions all forks would share.
    font_manager._get_font.cache_clear()  # type: ignore[attr-defined]
    gc.collect()
