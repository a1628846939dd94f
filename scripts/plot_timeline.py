#!/usr/bin/env python3
"""Draws a pool's timeline: who held the memory, and when each task spilled or waited.

Usage: plot_timeline.py TIMELINE.json PICTURE.png [TITLE]

Needs matplotlib.
"""

import json
import sys
from bisect import bisect_right
from collections import defaultdict

import matplotlib.pyplot as plt
from matplotlib.patches import Patch

POOL = 1
MIB = 1 << 20
SPAN_COLOURS = {"spill": "#222222", "wait": "#d62728"}


def read(path):
    """Returns the tasks' names, each counter's (seconds, MiB) and each span's (start, length)."""
    with open(path, encoding="utf-8") as file:
        events = json.load(file)["traceEvents"]
    names, counters, spans = {}, defaultdict(list), defaultdict(list)
    for event in events:
        key = event["pid"], event["name"]
        if event["name"] == "process_name" and event["pid"] != POOL:
            names[event["pid"]] = event["args"]["name"]
        elif event["ph"] == "C":
            counters[key].append((event["ts"] / 1e6, event["args"]["bytes"] / MIB))
        elif event["ph"] == "X":
            spans[key].append((event["ts"] / 1e6, event["dur"] / 1e6))
    return names, counters, spans


def resample(points, times):
    """A counter's value at each time. It is zero before its first point."""
    starts, values = [at for at, _ in points], [0] + [value for _, value in points]
    return [values[bisect_right(starts, at)] for at in times]


def draw(names, counters, spans, title):
    # Names are text, even if they hold dollar signs.
    plt.rcParams.update(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    )
    tasks = sorted((pid for pid in names if (pid, "used") in counters), key=names.get)
    colours = {pid: plt.cm.Set2(row % 7) for row, pid in enumerate(tasks)}
    times = sorted({at for points in counters.values() for at, _ in points})
    figure, (memory, lanes) = plt.subplots(
        2, sharex=True, figsize=(10, 5), height_ratios=[3, 1], layout="constrained"
    )

    layers = [(names[pid], counters[pid, "used"], colours[pid]) for pid in tasks]
    if any(value for _, value in counters[POOL, "storage"]):
        layers.insert(0, ("storage", counters[POOL, "storage"], "#b3b3b3"))
    areas = [Patch(color=colour, label=name) for name, _, colour in reversed(layers)]
    memory.stackplot(
        times,
        [resample(points, times) for _, points, _ in layers] or [[0] * len(times)],
        colors=[colour for *_, colour in layers] or None,
        step="post",
        linewidth=0,
    )
    limit = memory.step(
        times, resample(counters[POOL, "limit"], times), "k--", where="post", label="limit"
    )
    memory.set(ylabel="memory held (MiB)", xlim=(0, times[-1]), title=title)
    memory.legend(handles=limit + areas, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    for row, pid in enumerate(tasks):
        (first, _), (last, held) = counters[pid, "used"][0], counters[pid, "used"][-1]
        end = times[-1] if held else last
        lanes.broken_barh(
            [(first, end - first)], (row - 0.35, 0.7), color=colours[pid], alpha=0.35, linewidth=0
        )
        for kind, colour in SPAN_COLOURS.items():
            lanes.broken_barh(spans[pid, kind], (row - 0.35, 0.7), color=colour, linewidth=0)
    lanes.set_yticks(range(len(tasks)), [names[pid] for pid in tasks])
    lanes.set(xlabel="time (s)")
    drawn = [kind for kind in SPAN_COLOURS if any(spans[pid, kind] for pid in tasks)]
    kinds = [Patch(color=SPAN_COLOURS[kind], label=kind) for kind in drawn]
    lanes.legend(handles=kinds, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    draw(*read(sys.argv[1]), "".join(sys.argv[3:])).savefig(sys.argv[2], dpi=130)
