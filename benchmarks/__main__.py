"""python -m benchmarks [NAME ...]: each figure is a ratio of two things measured in the same run."""

import subprocess
import sys

NAMES = ("start_up", "rollcall_scale", "launches", "check_speed")

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"no benchmark {name!r}; there are {', '.join(NAMES)}")
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
