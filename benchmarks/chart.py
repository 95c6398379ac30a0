"""Draw benchmarks' JSON rows as bars: python benchmarks/chart.py docs/speed.png ROWS.json..."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

output_path, *row_paths = map(Path, sys.argv[1:])
rows = [row for path in row_paths for row in json.loads(path.read_text())][::-1]
figure = Figure((10, 0.6 + 0.26 * len(rows)), dpi=90, layout="constrained")
axes = figure.subplots()
speedups = [row["speedup"] for row in rows]
bars = axes.barh([f"{row['case']}  |  {row['peer']}" for row in rows], [speedup - 1 for speedup in speedups], left=1)
axes.bar_label(bars, [f"{speedup:,.{2 if speedup < 10 else 0}f}x" for speedup in speedups], padding=3, fontsize=8)
axes.axvline(2, color="grey", linewidth=0.8, linestyle="--")
axes.set(xscale="log", xlim=(0.2, 4 * max(speedups)), xlabel=f"speedup over the baseline ({rows[0]['device']})")
axes.tick_params(axis="y", labelsize=8)
axes.margins(y=0.01)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(output_path)
