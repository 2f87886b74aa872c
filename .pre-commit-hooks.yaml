- id: clusterguard
  name: clusterguard check
  description: Check Slurm job scripts against the Lightning programs that they start.
  entry: clusterguard check
  language: python
  files: \.(sbatch|slurm|job|sh)$
