"""Runs the vendor-neutral tests of rdma-core's pyverbs suite, unchanged.

Each test has a process of its own, so a crash costs one result. Every result is
a line of JSON on standard output; what the tests print goes to standard error.
"""

import argparse
import faulthandler
import gzip
import importlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import unittest
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

VENDOR_PREFIXES = ("test_mlx5", "test_efa", "test_cuda")
SECONDS_PER_TEST = 120


class Result(NamedTuple):
    outcome: Literal["pass", "skip", "fail"]
    detail: str = ""


def unpack(installed: Path, package: Path) -> None:
    """Makes an importable copy, since Debian compresses the larger files."""
    package.mkdir()
    for file in installed.glob("*.py"):
        (package / file.name).write_bytes(file.read_bytes())
    for file in installed.glob("*.py.gz"):
        (package / file.stem).write_bytes(gzip.decompress(file.read_bytes()))


def supply_address(address: str) -> None:
    """Gives the rdma_cm tests the address that they would look for under /sys."""

    def add_choice(case: Any, device: str, port: int, gid_index: int) -> None:
        case.args.append([device, port, gid_index, address, None])

    importlib.import_module("tests.base").RDMACMBaseTest._get_ip_mac = add_choice


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def load(package: Path, device: str) -> Iterator[unittest.TestCase]:
    sys.path[:0] = [str(package.parent), str(package)]
    sys.argv[1:] = ["--dev", device]  # the suite reads its settings from there
    importlib.import_module("args_parser").parser.parse_args()
    for file in sorted(package.glob("test_*.py")):
        if not file.name.startswith(VENDOR_PREFIXES):
            module = importlib.import_module(f"tests.{file.stem}")
            yield from flatten(unittest.defaultTestLoader.loadTestsFromModule(module))


def run_here(case: unittest.TestCase, report: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.alarm(SECONDS_PER_TEST)
    random.seed(case.id())
    result = unittest.TestResult()
    case.run(result)
    if not result.wasSuccessful():
        report.send(Result("fail", "\n".join(trace for _, trace in result.errors + result.failures)))
    elif result.skipped:
        report.send(Result("skip", result.skipped[0][1]))
    else:
        report.send(Result("pass"))


def run_apart(case: unittest.TestCase) -> Result:
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_here, args=(case, writer))
    with reader, writer:
        child.start()
        while child.is_alive() and not reader.poll(0.1):
            pass
        result: Result = reader.recv() if reader.poll() else Result("fail")
        child.join()
    if child.exitcode != 0:
        return Result("fail", f"its process ended with status {child.exitcode}\n{result.detail}")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", type=Path, required=True, help="the directory of the installed tests")
    parser.add_argument("--device", default="hca0")
    parser.add_argument("--address", default="127.0.0.1", help="the device's IPv4 address")
    parser.add_argument("prefix", nargs="?", default="", help="run only tests whose names begin so")
    options = parser.parse_args()
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "tests")
        unpack(options.suite, package)
        cases = list(load(package, options.device))
        supply_address(options.address)
        for case in cases:
            name = case.id().removeprefix("tests.")
            if name.startswith(options.prefix):
                print(json.dumps({"name": name, **run_apart(case)._asdict()}), flush=True)


if __name__ == "__main__":
    main()
