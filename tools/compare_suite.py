"""Compares the results of a package's tests under two adapters, for tools/test-dpctl and tools/test-wheel.

Some tests abort the interpreter under any adapter. So a worker writes each test's state to a journal
before and after running it, and a new worker carries on behind a crash.
"""

import argparse
import faulthandler
import importlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

SECONDS_PER_TEST = 300


class Outcome(NamedTuple):
    state: str
    detail: str = ""


def read_journal(path: Path) -> dict[str, Outcome]:
    """The last recorded outcome of each test."""
    rows = (json.loads(line) for line in path.read_text().splitlines())
    return {test: Outcome(state, detail) for test, state, detail in rows}


class Journal:
    """A pytest plug-in that records outcomes. Of every `stride`th test, it keeps those that have none yet."""

    def __init__(self, path: Path, stride: int, from_middle: bool) -> None:
        self.path = path
        self.stride = stride
        self.from_middle = from_middle
        self.outcome = Outcome("passed")

    def record(self, test: str, outcome: Outcome) -> None:
        with self.path.open("a") as file:
            print(json.dumps([test, *outcome]), file=file)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done, sample = read_journal(self.path), items[:: self.stride]
        first = len(sample) // 2 if self.from_middle else 0
        items[:] = [item for item in sample[first:] + sample[:first] if item.nodeid not in done]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.record(nodeid, Outcome("crashed", "the interpreter crashed or hung"))
        self.outcome = Outcome("passed")
        # Many tests draw their inputs at random, and both adapters must get the same.
        importlib.import_module("numpy.random").seed(0)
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


def run_suite(start: list[str], role: str) -> Run:
    """Starts workers until one of them ends outside a test."""
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        log = ""
        while True:
            known = len(read_journal(journal))
            worker = subprocess.run(
                [*start, sys.executable, __file__, "--worker", role, str(journal), *sys.argv[1:]],
                env=os.environ | {"PYTHONHASHSEED": "0"},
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


def compare(options: argparse.Namespace, is_filtered: bool) -> int:
    with ThreadPoolExecutor() as pool:
        intel, ours = pool.map(run_suite, [options.intel, options.ours], ["intel", "ours"])

    expected = [test for test, outcome in intel.outcomes.items() if outcome.state == "passed"]
    results = {test: ours.outcomes.get(test, Outcome("not run")) for test in expected}
    problems = [f"{test}: {state}\n{detail}\n" for test, (state, detail) in results.items() if state != "passed"]
    if len(expected) < (1 if is_filtered else options.least // options.one_in):
        problems.append(f"only {len(expected)} tests pass with Intel's adapter:\n{intel.log[-4000:]}")
    if not ours.ended_cleanly:
        problems.append(f"with our adapter, the interpreter crashed outside a test:\n{ours.log[-4000:]}")
    problems += ours.breaches()

    print(*problems, sep="\n")
    for name, run in [("Intel v2", intel), ("zectx", ours)]:
        counts = Counter(outcome.state for outcome in run.outcomes.values())
        print(f"{name}:", ", ".join(f"{count} {state}" for state, count in counts.most_common()))
        failed = (test for test, outcome in run.outcomes.items() if outcome.state in ("failed", "crashed"))
        for file, count in Counter(test.partition("::")[0] for test in failed).most_common():
            print(f"  {count} failed or crashed in {file}")
    matched = sum(outcome.state == "passed" for outcome in results.values())
    print(f"{matched} of the {len(expected)} tests that pass with Intel's adapter pass with ours")
    return 1 if problems else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("--package", required=True, help="the tests, such as dpctl.tests")
    parser.add_argument("--intel", required=True, type=shlex.split, help="starts a command on Intel's v2 adapter")
    parser.add_argument("--ours", required=True, type=shlex.split, help="starts a command on ours")
    parser.add_argument("--least", required=True, type=int, help="fewer passes in all on Intel's mean a broken set-up")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="run every Nth test")
    parser.add_argument("--stagger", action="store_true", help="start ours halfway, so each builds half the kernels")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options, arguments = parser.parse_known_args()
    if options.one_in < 1:
        parser.error("--one-in must be 1 or more")
    if not options.worker:
        return compare(options, bool(arguments))
    role, path = options.worker
    journal = Journal(Path(path), options.one_in, from_middle=options.stagger and role == "ours")
    fixed = ["-q", "--tb=short", "--capture=sys", "--continue-on-collection-errors"]
    fixed += ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
    return pytest.main([*fixed, "--pyargs", options.package, *arguments], plugins=[journal])


if __name__ == "__main__":
    sys.exit(main())
