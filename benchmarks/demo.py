"""Times `make demo` in a new work folder, and asking again. Run it with nothing else busy."""

import resource
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def timed(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run(["make", "--no-print-directory", *arguments], cwd=ROOT, check=True)
    return time.perf_counter() - started


def main() -> None:
    timed("env")
    with TemporaryDirectory() as work:
        first, again = (timed("demo", f"WORK={work}") for _ in range(2))
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"\nfirst run {first:.0f} s, again {again:.2f} s, peak memory {memory:.1f} GB")


if __name__ == "__main__":
    main()
