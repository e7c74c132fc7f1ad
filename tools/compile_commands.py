"""Turns the output of `make --dry-run` into a compilation database."""

import json
import re
import sys
from pathlib import Path


def main() -> None:
    commands: dict[str, str] = {}
    for line in sys.stdin.read().replace("\\\n", " ").splitlines():
        if found := re.search(r" -c (\S+\.cc?) -o ", line):
            commands.setdefault(found[1], line)
    database = [
        {"directory": str(Path.cwd()), "file": file, "command": command}
        for file, command in commands.items()
    ]
    json.dump(database, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
