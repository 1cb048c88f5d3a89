#!/usr/bin/env python3
"""Cargo's runner under with-stand-in-gpu: gives each test of a program its own process and a time limit.

Faults on Intel's driver are hangs, and all lists of a process share its engines, so one hung test would stall the rest.
Any other program is started as it is. Ignored tests in a module called `stand_in` need the stand-in, and so are run.

ZECTX_TEST_TIME_LIMIT  Seconds for each test (120).
ZECTX_TEST_SKIP_SOFT   If 1, a test that begins on the software driver is ended at once, and reported as skipped.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

RUNNER = os.environ["INTEL_DRIVER_RUNNER"]
# What `timeout` gives once the limit has passed, and what the test harness gives after a failure.
TIMED_OUT, FAILED = 124, 101
running: set["subprocess.Popen[bytes]"] = set()


@dataclass
class Outcome:
    name: str
    failure: str | None
    output: str
    reached_driver: bool
    skipped: bool
    seconds: float


def positive(text: str, what: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        sys.exit(f"with-stand-in-gpu: {what} takes a whole number above 0, not {text!r}")
    return int(text)


def list_tests(program: str, arguments: list[str]) -> list[str]:
    listing = subprocess.run([RUNNER, program, "--list", *arguments], stdout=subprocess.PIPE, text=True, check=False)
    if listing.returncode != 0:
        sys.exit(FAILED)
    return [line.removesuffix(": test") for line in listing.stdout.splitlines() if line.endswith(": test")]


def run_test(program: str, name: str, limit: int) -> Outcome:
    # `timeout` ends the test's children too. The output is not left to the harness, which would lose it in a hang.
    command = ["timeout", "--kill-after=5", str(limit), RUNNER, program]
    command += ["--exact", name, "--include-ignored", "--nocapture", "--color=never"]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "output"), "w+", errors="replace") as log:
        witness, start = Path(folder, "reached"), time.monotonic()
        environment = os.environ | {"STAND_IN_GPU_WITNESS": str(witness)}
        if os.environ.get("ZECTX_TEST_SKIP_SOFT") == "1":
            environment["ZECTX_TEST_NOTES"] = folder
        test = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        running.add(test)
        status, seconds = test.wait(), time.monotonic() - start
        running.remove(test)
        log.seek(0)
        output, failure = log.read(), None
        if status == TIMED_OUT or (status != 0 and seconds >= limit):
            failure = f"it did not end within {limit} s (ZECTX_TEST_TIME_LIMIT)"
        elif status != 0 or "ok. 1 passed" not in output:
            failure = f"it ended with status {status}"
        skipped = Path(folder, "skipped").exists() and not witness.exists()
        return Outcome(name, None if skipped else failure, output, witness.exists(), skipped, seconds)


def run_tests(program: str, names: list[str], threads: int, shows_output: bool) -> list[Outcome]:
    limit = positive(os.environ.get("ZECTX_TEST_TIME_LIMIT") or "120", "ZECTX_TEST_TIME_LIMIT")

    def run_and_report(name: str) -> Outcome:
        outcome = run_test(program, name, limit)
        where = f" (on Intel's driver, {outcome.seconds:.1f} s)" if outcome.reached_driver else ""
        verdict = f"test {name} ... {'FAILED' if outcome.failure else 'ok'}{where}\n"
        if not outcome.skipped:
            print((outcome.output if shows_output else "") + verdict, end="", flush=True)
        return outcome

    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(run_and_report, names))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for test in running.copy():
            test.terminate()


def main(program: str, arguments: list[str]) -> int:
    is_for_harness = bool({"--list", "--bench", "--help", "-h"} & set(arguments))
    if is_for_harness or b"RUST_TEST_NOCAPTURE" not in Path(program).read_bytes():
        os.execv(RUNNER, [RUNNER, program, *arguments])
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--test-threads", default=os.environ.get("RUST_TEST_THREADS", str(len(os.sched_getaffinity(0))))
    )
    parser.add_argument("--nocapture", "--no-capture", "--show-output", action="store_true")
    options, filters = parser.parse_known_args(arguments)

    names, start = list_tests(program, filters), time.monotonic()
    ignored: list[str] = []
    if not {"--ignored", "--include-ignored"} & set(filters):
        on_driver = os.environ.get("ZECTX_TEST_DRIVER", "").strip().lower() == "system"
        ignored = list_tests(program, [*filters, "--ignored"])
        ignored = [name for name in ignored if name in names and not (on_driver and "stand_in" in name.split("::"))]

    print(f"\nrunning {len(names)} tests", *(f"test {name} ... ignored" for name in ignored), sep="\n", flush=True)
    threads = positive(options.test_threads, "--test-threads")
    outcomes = run_tests(program, [name for name in names if name not in ignored], threads, options.nocapture)

    failed = [test for test in outcomes if test.failure]
    skipped = sum(test.skipped for test in outcomes)
    for test in failed:
        print(f"\n---- {test.name} ----\n{test.output}\n{test.name} failed: {test.failure}")
    print(
        f"\ntest result: {'FAILED' if failed else 'ok'}. {len(outcomes) - len(failed) - skipped} passed; "
        f"{len(failed)} failed; {len(ignored)} ignored; {skipped} skipped; "
        f"{sum(test.reached_driver for test in outcomes)} ran on Intel's driver; "
        f"finished in {time.monotonic() - start:.2f}s\n"
    )
    return FAILED if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
