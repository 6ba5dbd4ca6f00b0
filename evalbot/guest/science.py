"""Fits numpy, pandas, matplotlib and their kin to the jail, and warms those that are preloaded."""

from __future__ import annotations

import gc
import io
import os
import sys

from evalbot.guest import adapters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

_ENVIRONMENT = {
    "matplotlib": {"MATPLOTLIBRC": f"{os.path.dirname(__file__)}/matplotlibrc", "MPL_IGNORE_SYSTEM_FONTS": "1"},
    "mypy": {"MYPY_CACHE_DIR": os.devnull},  # or hundreds of files would come back with the answer
    "pyarrow": {
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own allocators reserve a gigabyte
        "ARROW_IO_THREADS": "1",
        "JE_ARROW_MALLOC_CONF": "background_thread:false",
    },
}
# The extension modules that link to these packages' large shared libraries.
_LINKED = {
    "numpy": ["_core/_multiarray_umath."],
    "scipy": ["linalg/_fblas."],
    "pyarrow": ["lib.", "_compute.", "_dataset.", "_parquet.", "_s3fs."],
}


def prepare(available: Collection[str]) -> None:
    """Before any is imported, which may be in the base state or in an evaluation."""
    for name in available:
        os.environ.update(_ENVIRONMENT.get(name, {}))
    adapters.after_import("matplotlib", _do_without_folders)
    adapters.after_import("matplotlib.pyplot", _collect_figures)


def _do_without_folders(matplotlib: Any) -> None:
    """It refuses to start with no folder for its font list, but does without the list if it cannot save it there."""
    import logging

    matplotlib.get_configdir = matplotlib.get_cachedir = lambda: "/nonexistent"
    logging.getLogger("matplotlib").setLevel(logging.ERROR)


def _collect_figures(pyplot: Any) -> None:
    from evalbot.guest.figures import show

    pyplot.show = show


def map_libraries(available: Collection[str]) -> None:
    """Their code is as large as the memory limit, which counts only what an evaluation maps for itself.

    It is quick and adds little to a fork, since no module is initialised.
    """
    import ctypes
    import glob
    from importlib.util import find_spec

    for name in _LINKED.keys() & available:
        package = os.path.dirname(getattr(find_spec(name), "origin", None) or "")
        for start in _LINKED[name]:
            for path in glob.glob(f"{glob.escape(package)}/{start}*so"):
                try:
                    ctypes.CDLL(path)
                except OSError:
                    pass  # the import will say why


def warm() -> None:
    """Use each one that is loaded as a user would, so that its lazy imports and tables are ready."""
    for name, use in _USES.items():
        if name in sys.modules:
            use(sys.modules[name])


def _warm_numpy(np: Any) -> None:
    for name in "fft", "linalg", "ma", "polynomial", "random":
        __import__(f"numpy.{name}")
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


def _warm_matplotlib(matplotlib: Any) -> None:
    from matplotlib import font_manager
    from matplotlib import pyplot as plt

    plt.plot([0, 1], label="a")
    plt.legend()
    plt.savefig(io.BytesIO(), format="png")
    plt.close("all")
    # Open fonts are open files, whose positions all forks would share.
    font_manager._get_font.cache_clear()  # type: ignore[attr-defined]
    gc.collect()


def _warm_pandas(pd: Any) -> None:
    table = pd.read_csv(io.StringIO("a,b\n1,x\n2,y\n"))
    repr([table.groupby("b").a.sum(), table.describe(), table.to_csv()])


_USES = {"numpy": _warm_numpy, "sympy": _warm_sympy, "matplotlib": _warm_matplotlib, "pandas": _warm_pandas}
