#!/usr/bin/env python3
"""Measures how well `tessera audit` finds wrong labels.

python3 wrong_labels.py spoil FOLDER > list.csv    # its PNG files, 5% of them under another folder's name
python3 wrong_labels.py score audit.csv            # the share of those among the first 5% of the audit
"""

import argparse
import csv
import random
import sys
from pathlib import Path


def spoil(folder: Path) -> None:
    files = sorted(folder.resolve().rglob("*.png"))
    labels = [file.parent.relative_to(folder.resolve()).as_posix() for file in files]
    classes = sorted(set(labels))
    chance = random.Random(0)
    changed = set(chance.sample(range(len(files)), len(files) // 20))
    table = csv.writer(sys.stdout)
    table.writerow(["path", "label"])
    for index, (file, own) in enumerate(zip(files, labels)):
        table.writerow([file, chance.choice([name for name in classes if name != own]) if index in changed else own])


def score(audit: Path) -> None:
    with audit.open(newline="") as file:
        rows = list(csv.DictReader(file))
    first = rows[: len(rows) // 20]
    found = sum(not Path(row["file"]).parent.as_posix().endswith("/" + row["label"]) for row in first)
    print(f"{found} of the first {len(first)} rows have a changed label: {found / len(first):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["spoil", "score"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    (spoil if arguments.action == "spoil" else score)(arguments.path)
