#!/usr/bin/env python3
"""Sets the figures of `zectx bench` beside those of direct CUDA calls. It needs an NVIDIA GPU and nvcc.

Each side runs its benchmarks in one process, in the same order and with as many samples of each latency.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

Case = tuple[str, str, int]
BENCH = ["bench", "--driver=cuda", "--devices=0", "--time=4", "--json"]
BENCHMARKS = ["latency", "copy", "fill", "duplex", "engines", "kernel"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zectx", type=Path, help="a release build of the command")
    parser.add_argument("--rounds", type=int, default=15, help="how often the two take turns")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS, help="only these benchmarks")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds is at least 2")

    direct: dict[Case, list[float]] = defaultdict(list)
    ours: dict[Case, list[float]] = defaultdict(list)
    units: dict[Case, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "direct"
        output_of(
            "nvcc", "-O2", "-arch=native", Path(__file__).with_name("bench-with-cuda.cu"), "-lcuda", "-o", program
        )
        cores = sorted(os.sched_getaffinity(0))
        for turn in range(arguments.rounds):
            # Cores differ in their speed and in their distance from the GPU, so both sides of a round get the same one.
            os.sched_setaffinity(0, [cores[turn % len(cores)]])
            for line in output_of(program, *arguments.only).splitlines():
                benchmark, variant, size, figure = line.split()
                direct[benchmark, variant, int(size)].append(float(figure))
            for result in json.loads(output_of(arguments.zectx, *BENCH, "--only", ",".join(arguments.only)))["results"]:
                case = (result["benchmark"], result["variant"], result["size"])
                ours[case].append(result["median"])
                units[case] = result["unit"]

    print(f"{'Case':<48}{'CUDA':>10}{'zectx':>10}{'':6}{'Ratio':>6}  Middle half")
    for case in (case for case in direct if case in ours):
        theirs, mine = statistics.median(direct[case]), statistics.median(ours[case])
        ratios = [a / b for a, b in zip(ours[case], direct[case], strict=True)]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        verdict = "" if abs(ratio - 1) <= 0.05 else "  more than 5% apart"
        name = " ".join(map(str, case))
        figures = f"{theirs:>10.1f}{mine:>10.1f} {units[case]:<5}{ratio:>6.3f}"
        print(f"{name:<48}{figures}  {low:.2f}-{high:.2f}{verdict}")


if __name__ == "__main__":
    main()
