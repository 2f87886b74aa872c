"""python -m benchmarks [NAME ...]: each figure is a ratio of two things measured in the same run."""

import compileall
import subprocess
import sys

NAMES = ("start_up", "rollcall_scale", "launches", "check_speed")

# pip does this when it installs, but not for a checkout.
compileall.compile_dir("lightning_clusterguard", quiet=1)
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"no benchmark {name!r}; there are {', '.join(NAMES)}")
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
