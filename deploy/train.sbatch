#!/bin/bash
# One agent per node, with no daemon: sbatch --nodes=4 --gpus-per-node=8 train.sbatch train.py [ARGUMENTS]
# From the login node: rankwatch status rankwatch-out/JOB_ID
#SBATCH --ntasks-per-node=1
# For all of a node's ranks and their data loaders. Without it they may share one core.
#SBATCH --cpus-per-task=32

set -eu
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# --out must be on a file system that all the nodes share. Some releases of srun do not
# inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" rankwatch run --out="rankwatch-out/$SLURM_JOB_ID" -- \
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="${RANKS_PER_NODE:-gpu}" \
  --rdzv-backend=c10d --rdzv-endpoint="$first_node:29500" --rdzv-id="$SLURM_JOB_ID" "$@"
