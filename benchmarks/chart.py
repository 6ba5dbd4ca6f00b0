"""The chart in docs/performance.md."""

import matplotlib

from benchmarks.measure import ms


def draw(times: dict[str, float], path: str) -> None:
    matplotlib.use("agg")
    from matplotlib import pyplot

    names = sorted(times, key=times.get, reverse=True)
    figure, axes = pyplot.subplots(figsize=(8, 3), layout="constrained")
    colours = ["#1a7f64" if name == "evalbot" else "#a8b0b8" for name in names]
    bars = axes.barh([name.replace("`", "") for name in names], [times[name] * 1000 for name in names], color=colours)
    axes.bar_label(bars, [ms(times[name]) for name in names], padding=4)
    axes.set(xscale="log", xlabel="median time to answer, when idle (ms, logarithmic)")
    axes.set_xlim(0.05, max(times.values()) * 4000)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
