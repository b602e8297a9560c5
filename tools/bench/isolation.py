"""Times ResNet-50 in a worker process beside the same in the host, in interleaved rounds."""

import statistics
import sys
from itertools import product

from engines import Engine
from models import RESNET50, batches
from tables import heading, table_row

TARGET = 1.03


def main() -> int:
    heading("Batch", "Threads", "In the host", "Isolated", "Time ratio (quartiles)")
    met = True
    for shape, threads in product(batches(1, 8), (1, 2)):
        feed = RESNET50.feed(shape)
        engines = [
            Engine("Stepdown", RESNET50.path, threads, feed, isolate=each) for each in (False, True)
        ]
        rounds = [
            [statistics.median(each.times([feed], 0.15).result()) for each in engines]
            for _ in range(25)
        ]
        low, ratio, high = statistics.quantiles(apart / here for here, apart in rounds)
        met = met and ratio < TARGET
        here, apart = map(statistics.median, zip(*rounds, strict=True))
        ratios = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
        print(table_row(shape[0], threads, f"{here:.1f}", f"{apart:.1f}", ratios), flush=True)
    print(f"\nUnder {TARGET}: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
