"""Runs code where a test can set its limits: in a process or on a thread of its own."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor


def run_script(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def on_a_thread(function, stack_bytes):
    before = threading.stack_size(stack_bytes)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()
    finally:
        threading.stack_size(before)
