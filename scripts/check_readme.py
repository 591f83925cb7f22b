"""Run the README's code, and check that it prints what the README shows:
`python check_readme.py README.md`.

Random draws can differ between machines, so each number may be off by one in its last digit. The
words must match.
"""

import contextlib
import io
import re
import sys
from decimal import Decimal
from pathlib import Path

NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def fenced(markdown: str, language: str) -> str:
    """The contents of all code blocks in one language."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", markdown, flags=re.MULTILINE | re.DOTALL)
    return "".join(blocks)


def agree(shown: str, printed: str) -> bool:
    if NUMBER.split(shown) != NUMBER.split(printed):
        return False
    for expected, actual in zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True):
        decimals = len(expected.partition(".")[2])
        if abs(Decimal(expected) - Decimal(actual)) > Decimal(10) ** -decimals:
            return False
    return True


def main() -> None:
    readme = Path(sys.argv[1]).read_text(encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(fenced(readme, "python"), {})
    shown = fenced(readme, "text")
    printed = output.getvalue()
    if not shown or not agree(shown, printed):
        sys.exit(f"The README shows:\n{shown}\nIts code prints:\n{printed}")


if __name__ == "__main__":
    main()
