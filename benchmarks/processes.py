"""One case of a benchmark, in a process of its own, so that its memory and imports are its own."""

import argparse
import os
import subprocess
import sys


def case_parser(cases):
    """The arguments of a benchmark that runs its `cases` through `in_a_process`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=cases)
    parser.add_argument("--beside", help="a checkout of another version, to run too")
    parser.add_argument("--alone", action="store_true", help="print one case's bare figures")
    return parser


def in_a_process(*arguments, checkout=None):
    """The figures that the running script prints. A `checkout` holds another version to import."""
    environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
    command = [sys.executable, sys.argv[0], *map(str, arguments)]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return list(map(float, printed.split()))
