"""Draw docs/performance.png from benchmarks/results.jsonl."""

import json
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
COLOURS = {"rayherd": "#1b6ca8", "floor": "#8a8a8a", "ray_up": "#d1782a", "ansible": "#d1782a"}


def draw_launch(axes, rows):
    for place, (way, label) in enumerate(
        {"rayherd": "rayherd", "floor": "by hand", "ray_up": "ray up"}.items()
    ):
        times = {i + (place - 1) * 0.27: row[way] for i, row in enumerate(rows) if row.get(way)}
        bars = axes.bar(list(times), list(times.values()), 0.27, label=label, color=COLOURS[way])
        axes.bar_label(bars, fmt="%.0f")
    axes.set_xticks(
        range(len(rows)), [f"head + {r['workers']}\n{r['setup_s']} s setup" for r in rows]
    )
    axes.set(title="To all nodes alive", ylabel="seconds")
    axes.margins(y=0.4)  # For the legend.


def draw_fleet(axes, rows):
    for delay_ms in sorted({row["delay_ms"] for row in rows}):
        chosen = [row for row in rows if row["delay_ms"] == delay_ms]
        style = "o--" if delay_ms else "o-"
        for way, label in {"rayherd": "rayherd", "floor": "by hand"}.items():
            suffix = f", {delay_ms} ms away" if delay_ms else ""
            points = [row["hosts"] for row in chosen], [row[way] for row in chosen]
            axes.plot(*points, style, color=COLOURS[way], label=label + suffix)
    axes.set(title="Setting up SSH hosts", xlabel="hosts", ylabel="seconds", ylim=0)


def draw_pass(axes, rows):
    points = [row["nodes"] for row in rows], [row["seconds"] for row in rows]
    axes.plot(*points, "o-", color=COLOURS["rayherd"], label="rayherd reconcile")
    axes.set(title="One pass, start-up included", xlabel="nodes", ylabel="seconds", ylim=0)


def main():
    rows = [json.loads(line) for line in (HERE / "results.jsonl").read_text().splitlines()]
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    draw_launch(panels[0], [row for row in rows if "workers" in row])
    draw_fleet(panels[1], [row for row in rows if "hosts" in row])
    draw_pass(panels[2], [row for row in rows if row.get("case") == "nodes"])
    for axes in panels:
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE.parent / "docs" / "performance.png", dpi=90)


if __name__ == "__main__":
    main()
