from pathlib import Path


def test_no_folder_has_more_than_twelve_modules():
    root = Path(__file__).parents[1]
    for top in ("annotate", "benchmarks", "common", "evaluate", "extract", "pipeline", "tests", "train"):
        for folder in {path.parent for path in (root / top).rglob("*.py")}:
            assert len(list(folder.glob("*.py"))) <= 12, folder
