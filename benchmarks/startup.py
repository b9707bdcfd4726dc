"""How long the command line takes to answer, from starting Python to its exit."""

import statistics
import subprocess
import sys
import time

TARGET_S = 0.3
REPEATS = 15


def median_s(*arguments: str) -> float:
    times_s = []
    for _ in range(REPEATS):
        start_s = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times_s.append(time.perf_counter() - start_s)
    return statistics.median(times_s)


def main() -> None:
    print(f"{'Python alone':<20}{median_s('-c', 'pass'):.3f} s")
    for words in (["--help"], ["--version"], ["info", "--help"]):
        print(f"{' '.join(['labapp', *words]):<20}{median_s('-m', 'labapp', *words):.3f} s  (target {TARGET_S} s)")


if __name__ == "__main__":
    main()
