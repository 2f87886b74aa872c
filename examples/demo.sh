#!/usr/bin/env bash
# A wrong torchrun launch is refused, and the fixed one trains. It needs no cluster.
cd "$(dirname "$0")" || exit
export OMP_NUM_THREADS=1

launch() {
  echo "\$ torchrun --standalone --nproc-per-node=$1 train.py --devices 2"
  output=$(torchrun --standalone --nproc-per-node="$1" train.py --devices 2 2>&1)
  status=$?
  # Lightning's banner and torchrun's own traceback are left out.
  grep -E '^(error\[|  (note|help):|rank )' <<<"$output" || echo "$output"
  printf 'exit status %s\n\n' $status
  return $status
}

! launch 1 && launch 2
