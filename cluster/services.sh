#!/usr/bin/env bash
# SeaweedFS and an MLflow server on loopback, until Ctrl-C. Needs `weed` on the PATH.
#   cluster/services.sh FOLDER      then, in another shell:      . FOLDER/env
set -euo pipefail
mkdir -p "${1:?usage: $0 FOLDER}/s3"
folder="$(cd "$1" && pwd)"
PATH="$(cd "$(dirname "$0")/.." && pwd)/.venv/bin:$PATH"

if [ ! -f "$folder/env" ]; then
    (umask 077 && cat >"$folder/env") <<END
export AWS_ACCESS_KEY_ID=raygest
export AWS_SECRET_ACCESS_KEY=$(python3 -c 'import secrets; print(secrets.token_hex(20))')
export AWS_DEFAULT_REGION=us-east-1 AWS_ENDPOINT_URL=http://127.0.0.1:8333 AWS_EC2_METADATA_DISABLED=true
export MLFLOW_TRACKING_URI=http://127.0.0.1:5000 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
export RAYGEST_HOME=s3://raygest/home
END
fi
. "$folder/env"
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

weed server -s3 -dir="$folder/s3" -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.port.iceberg=0 -master.peers=none \
    -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=0 >"$folder/s3.log" 2>&1 &
s3=$!
MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --host 127.0.0.1 --port 5000 --workers 1 \
    --backend-store-uri "sqlite:///$folder/mlflow.db" --artifacts-destination s3://raygest/mlflow \
    >"$folder/mlflow.log" 2>&1 &
mlflow=$!
python3 -c '
from raygest.storage.s3 import client
if not any(bucket["Name"] == "raygest" for bucket in client().list_buckets()["Buckets"]):
    client().create_bucket(Bucket="raygest")'
echo "Ready. In another shell, run: . $folder/env"
while kill -0 "$s3" 2>/dev/null && kill -0 "$mlflow" 2>/dev/null; do sleep 1; done
echo "A server has stopped; see the logs in $folder" >&2
exit 1
