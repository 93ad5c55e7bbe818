"""Tables and the plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

Times = Mapping[str, Mapping[str, float]]  # seconds, by case and side

TITLES = {
    "ours": "ours",
    "spconv": "spconv",
    "plain": "plain TensorFlow",
    "open3d": "Open3D",
    "scipy": "SciPy",
    "baseline": "the baseline",
}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)) + " |")
    print(flush=True)


def print_times(times: Times, gigaflops: Mapping[str, float], ceiling: float) -> None:
    """Each other side's cell also has its time as a multiple of ours."""
    sides = [side for side in TITLES if any(side in row for row in times.values())]
    rows = []
    for case, row in times.items():
        cells = [case, f"{row['ours'] * 1e3:.1f}"]
        for side in sides[1:]:
            known = side in row
            cells.append(f"{row[side] * 1e3:.1f} ({row[side] / row['ours']:.2f}x)" if known else "")
        if gigaflops:
            rate = gigaflops.get(case, 0) / row["ours"]
            cells.append(f"{rate:.0f} ({rate / ceiling:.0%} of GEMM)" if rate else "")
        rows.append(cells)
    print_table(["ms", *map(TITLES.__getitem__, sides), *["our GFLOP/s"] * bool(gigaflops)], rows)


def plot(times: Times, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    cases = [case for case, row in times.items() if len(row) > 1]
    figure = Figure(figsize=(8, 1.5 + 0.32 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for side, marker in zip(list(TITLES)[1:], "os^vD", strict=True):
        shown = [i for i, case in enumerate(cases) if side in times[case]]
        ratios = [times[cases[i]][side] / times[cases[i]]["ours"] for i in shown]
        if shown:
            axes.scatter(ratios, shown, marker=marker, label=TITLES[side], zorder=2)
    axes.axvline(1, color="black")
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 3, 5, 10, 20, 50], ["1", "2", "3", "5", "10", "20", "50"])
    axes.set_yticks(range(len(cases)), cases)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set(xlabel="time as a multiple of ours", title=title)
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)
