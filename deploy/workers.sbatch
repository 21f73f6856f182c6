#!/usr/bin/env bash
# Lend a node's GPUs to a running scheduler. Each job of an array joins when it starts, and may be
# cancelled or preempted at any moment:
#   sbatch --array=1-8 deploy/workers.sbatch tls://HOST:8786 CERTS
# Any further options go to `shotmill worker`.
#SBATCH --job-name=shotmill
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-gpu=4
#SBATCH --mem-per-gpu=16G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

exec shotmill worker "${1:?give the scheduler, as tls://HOST:8786}" \
    --certs "${2:?give the folder of certificates}" --backend gpu "${@:3}"
