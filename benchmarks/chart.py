"""The chart in docs/performance.md."""

import matplotlib.pyplot as plt

from benchmarks.contenders import CONTENDERS, OURS, RAW


def draw(results, workloads, path):
    plt.switch_backend("agg")
    figure, grid = plt.subplots(2, len(workloads), figsize=(14, 5.6), sharey="row", squeeze=False, layout="constrained")
    for axes, (metric, title) in zip(grid, {"replay": "Replay", "batches": "Shuffled batches"}.items()):
        names = [name for name in reversed(results) if metric in results[name][workloads[0]]]
        colours = ["#1f5fbf" if name in (OURS, RAW) else "#9aa0a6" for name in names]
        for axis, workload in zip(axes, workloads):
            rates = [results[name][workload][metric] / 1e3 for name in names]
            bars = axis.barh(names, rates, color=colours, edgecolor="white")
            for bar, name in zip(bars, names):
                bar.set_hatch("" if CONTENDERS[name].compresses else "///")
            axis.bar_label(
                bars, [f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}" for rate in rates], padding=2, fontsize=8
            )
            axis.set(title=f"{title}: {workload}", xticks=[], xlim=(0, 1.25 * max(rates)))
            axis.title.set_fontsize(10)
            axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(
        "Thousands of elements a second; longer is better. Hatched bars store the data uncompressed.", fontsize=10
    )
    figure.savefig(path, dpi=90)
