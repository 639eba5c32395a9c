"""Prints the tables of docs/benchmarks.md. Run it on an idle machine: python -m benchmarks [SECTION ...]"""

import argparse
from importlib import import_module

SECTIONS = ("generator", "emulator", "accuracy", "sampling", "verdicts", "comparison", "commands", "endurance")


def format_markdown_table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    sections = parser.parse_args().sections or SECTIONS
    if unknown_sections := set(sections) - set(SECTIONS):
        parser.error(f"unknown section: {unknown_sections.pop()}")
    for section in sections:
        print(f"\n## {section}\n", flush=True)
        rows = import_module(f"benchmarks.{section}").run_benchmark()
        print(format_markdown_table(rows), flush=True)


if __name__ == "__main__":
    main()
