"""Compares dpctl's test results under two adapters. Run it through tools/test-dpctl.

Some of dpctl's tests abort the interpreter under any adapter. So a worker writes each test's state to a journal
before and after running it, and a new worker carries on behind a crash.
"""

import faulthandler
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

SECONDS_PER_TEST = 120
# With fewer passes under Intel's adapter, the driver or the installation is broken and the comparison is empty.
LEAST_PASSES = 1400


class Outcome(NamedTuple):
    state: str
    detail: str = ""


def read_journal(path: Path) -> dict[str, Outcome]:
    """The last recorded outcome of each test."""
    rows = (json.loads(line) for line in path.read_text().splitlines())
    return {test: Outcome(state, detail) for test, state, detail in rows}


class Journal:
    """A pytest plug-in that records outcomes, and leaves out the tests that already have one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcome = Outcome("passed")

    def record(self, test: str, outcome: Outcome) -> None:
        with self.path.open("a") as file:
            print(json.dumps([test, *outcome]), file=file)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = read_journal(self.path)
        items[:] = [item for item in items if item.nodeid not in done]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.record(nodeid, Outcome("crashed", "the interpreter crashed or hung"))
        self.outcome = Outcome("passed")
        faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.outcome = Outcome(report.outcome, report.longreprtext[-1500:])

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.record(nodeid, self.outcome)


class Run(NamedTuple):
    outcomes: dict[str, Outcome]
    ended_cleanly: bool
    log: str

    def breaches(self) -> list[str]:
        """What the software driver said about broken rules."""
        return [line for line in self.log.splitlines() if "zectx: breach" in line]


def run_suite(adapter: str, arguments: list[str]) -> Run:
    """Starts workers until one of them ends outside a test."""
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        log = ""
        while True:
            known = len(read_journal(journal))
            worker = subprocess.run(
                [sys.executable, __file__, "--worker", str(journal), *arguments],
                env=os.environ | {"UR_ADAPTERS_FORCE_LOAD": adapter},
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
            log += worker.stdout
            outcomes = read_journal(journal)
            if len(outcomes) == known or list(outcomes.values())[-1].state != "crashed":
                return Run(outcomes, worker.returncode in list(pytest.ExitCode), log)


def compare(adapter: str, arguments: list[str]) -> int:
    reference = f"{os.environ['INTEL_RUNTIME']}/lib/libur_adapter_level_zero_v2.so.0"
    with ThreadPoolExecutor() as pool:
        intel, ours = pool.map(run_suite, [reference, adapter], [arguments] * 2)

    expected = [test for test, outcome in intel.outcomes.items() if outcome.state == "passed"]
    results = {test: ours.outcomes.get(test, Outcome("not run")) for test in expected}
    problems = [f"{test}: {state}\n{detail}\n" for test, (state, detail) in results.items() if state != "passed"]
    if len(expected) < (1 if arguments else LEAST_PASSES):
        problems.append(f"only {len(expected)} tests pass with Intel's adapter:\n{intel.log[-4000:]}")
    if not ours.ended_cleanly:
        problems.append(f"with our adapter, the interpreter crashed outside a test:\n{ours.log[-4000:]}")
    problems += ours.breaches()

    print(*problems, sep="\n")
    for name, run in [("Intel v2", intel), ("zectx", ours)]:
        counts = Counter(outcome.state for outcome in run.outcomes.values())
        print(f"{name}:", ", ".join(f"{count} {state}" for state, count in counts.most_common()))
    matched = sum(outcome.state == "passed" for outcome in results.values())
    print(f"{matched} of the {len(expected)} tests that pass with Intel's adapter pass with ours")
    return 1 if problems else 0


def main() -> int:
    if sys.argv[1] != "--worker":
        return compare(sys.argv[1], sys.argv[2:])
    options = ["-q", "--tb=short", "--capture=sys", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
    return pytest.main([*options, "--pyargs", "dpctl.tests", *sys.argv[3:]], plugins=[Journal(Path(sys.argv[2]))])


if __name__ == "__main__":
    sys.exit(main())
