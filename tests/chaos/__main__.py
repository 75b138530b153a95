"""`make chaos`: many faults over many margins. Exits 1 unless every margin has one right output."""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.chaos.rig import run_chaos

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--margins", type=int, default=5_000_000)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()

# Crashes are the commonest fault in practice, and each one lands at a different moment.
kinds = [*FAULTS, *["kill_a_replica"] * 3]
schedule = list(itertools.islice(itertools.cycle(kinds), arguments.faults))
random.Random(arguments.seed).shuffle(schedule)
folder = Path(tempfile.mkdtemp(prefix="chaos-"))
print(f"Logs are in {folder}, which is kept if the run fails.", flush=True)
result = run_chaos(folder, schedule, arguments.margins, arguments.seed)
print(dict(sorted(Counter(schedule).items())), result, sep="\n")
if not result.is_clean:
    sys.exit(1)
shutil.rmtree(folder)
