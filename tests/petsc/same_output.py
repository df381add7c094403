"""Runs a PETSc program without the plug-in and with it, and checks that it prints the same.

usage: same_output.py PLUGIN AFTER LEAST COMMAND...

AFTER is the value of -sf_pcomm_after. pcomm must start at least LEAST rounds on some rank.
"""

import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def output_of(command: list[str]) -> list[str]:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(f"{result.stdout}\nexit status {result.returncode}: {' '.join(command)}")
    # A forest's view names its type.
    return result.stdout.replace("type: pcomm\n", "type: basic\n").splitlines(keepends=True)


def main() -> None:
    plugin, after, least, *command = sys.argv[1:]
    without = output_of([*command, "-sf_type", "basic"])
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        options = ["-dll_append", plugin, "-sf_type", "pcomm", "-log_view", f":{log}"]
        options += ["-sf_pcomm_after", after, "-sf_pcomm_patience", "60"]
        with_plugin = output_of([*command, *options])
        rounds = sum(map(int, re.findall(r"^SFPcommStart +(\d+)", log.read_text(), re.M)))
    if without != with_plugin:
        sys.exit("".join(difflib.unified_diff(without, with_plugin, "basic", "pcomm")))
    if rounds < int(least):
        sys.exit(f"pcomm started {rounds} rounds, and not at least {least}")
    print(f"the same {len(without)} lines, with {rounds} rounds")


if __name__ == "__main__":
    main()
