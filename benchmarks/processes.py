"""One case of a benchmark, in a process of its own, so that its memory and imports are its own."""

import os
import subprocess
import sys


def in_a_process(*arguments, checkout=None):
    """The figures that the running script prints. A `checkout` holds another version to import."""
    environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
    command = [sys.executable, sys.argv[0], *map(str, arguments)]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return list(map(float, printed.split()))
