#!/usr/bin/env bash
# launch.sh PROCESSES SCRIPT [ARGS...]: the part that dist_train.sh and dist_test.sh share.
set -e
# MMEngine imports yapf, whose first import writes a cache that another rank can read half-written.
python -c "import yapf"
exec python -m torch.distributed.run --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="$1" "$(dirname "$0")/$2" "${@:3}" --launcher pytorch
