"""Compares two adapters' answers on each stand-in card. Run it through tools/test-queries."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

TOOLS = Path(__file__).parent
# Their memory is the host's, which other programs use from one moment to the next.
INTEGRATED = ["lnl", "mtl"]
MACHINES: list[tuple[str, dict[str, str]]] = [
    *((card, {}) for card in ["a770", "b570", "b580", "lnl", "mtl", "max1100"]),
    *(("max1550", {"ZE_FLAT_DEVICE_HIERARCHY": mode}) for mode in ["FLAT", "COMPOSITE", "COMBINED"]),
    ("a770", {"UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS": "1"}),
    ("max1550", {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", "ZEX_NUMBER_OF_CCS": "0:4"}),
    (
        "max1550",
        {
            "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE",
            "ZEX_NUMBER_OF_CCS": "0:4",
            "UR_L0_EXPOSE_CSLICE_IN_AFFINITY_PARTITIONING": "1",
        },
    ),
]


def answers(adapter: str, card: str, variables: dict[str, str]) -> dict[str, str]:
    command = [TOOLS / "with-stand-in-gpu", "--card", card, sys.executable, TOOLS / "list_queries.py"]
    environment = os.environ | variables | {"UR_ADAPTERS_FORCE_LOAD": adapter}
    listed = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, timeout=300, check=True)
    return dict(json.loads(listed.stdout))


def agree(card: str, key: str, theirs: str, ours: str) -> bool:
    """Free memory may differ by the little that each adapter takes for itself."""
    figures = [answer.split()[0] for answer in (theirs, ours)]
    if key.endswith("GLOBAL_MEM_FREE") and all(figure.isdigit() for figure in figures):
        return abs(int(figures[0]) - int(figures[1])) <= (int(figures[0]) // 4 if card in INTEGRATED else 32 << 20)
    return theirs == ours


def documented() -> list[str]:
    """The patterns in the first column of the manual's table."""
    section = (TOOLS.parent / "docs/adapter.md").read_text().partition("## Queries that differ")[2].split("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return [pattern for cell in cells for pattern in re.findall("`(.*?)`", cell)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter")
    parser.add_argument("--verbose", action="store_true", help="print the documented differences too")
    options = parser.parse_args()
    intels = f"{os.environ['INTEL_RUNTIME']}/lib/libur_adapter_level_zero_v2.so.0"

    differences: defaultdict[str, list[str]] = defaultdict(list)
    compared = 0
    for card, variables in MACHINES:
        theirs, ours = answers(intels, card, variables), answers(options.adapter, card, variables)
        compared += len(theirs.keys() & ours.keys())
        machine = " ".join([card, *(f"{name}={value}" for name, value in variables.items())])
        # A device that only one offers shows as a difference in the device that leads to it.
        for key, answer in theirs.items():
            if key in ours and not agree(card, key, answer, ours[key]):
                subject, query = key.rsplit(" ", 1)
                differences[query].append(f"{machine}, {subject}: v2 gives {answer}, zectx {ours[key]}")

    patterns = documented()
    unlisted = [query for query in differences if not any(fnmatch(query, pattern) for pattern in patterns)]
    stale = [pattern for pattern in patterns if not any(fnmatch(query, pattern) for query in differences)]
    for query in differences if options.verbose else unlisted:
        print(f"{query} differs {len(differences[query])} times, such as on {differences[query][0]}")
    for pattern in stale:
        print(f"docs/adapter.md lists {pattern}, which does not differ")
    print(
        f"{compared} answers on {len(MACHINES)} machines: {len(differences)} queries differ, {len(unlisted)} unlisted"
    )
    sys.exit(1 if unlisted or stale else 0)


if __name__ == "__main__":
    main()
