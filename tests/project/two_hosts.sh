#!/usr/bin/env bash
# two_hosts.sh TESSERA MPIRUN: a job on two hosts, which are network namespaces with a name and a copy of the data each.
if [[ -z ${IN_OWN_NETWORK:-} ]]; then
  command -v ip >/dev/null && unshare -rnm ip link add name wire type veth || exit 77 # skipped
  IN_OWN_NETWORK=1 exec unshare -rnmu --pid --fork --kill-child --mount-proc "$0" "$@"
fi
source "$(dirname "$0")/common.sh"
tessera=$1 mpirun=$2

mkdir data
for copy in near far; do
  for sample in {0..23}; do
    mkdir -p "$copy/$((sample % 4))"
    echo "P2 2 2 255 $((sample % 4 * 60)) $sample $((sample * 7)) 9" >"$copy/$((sample % 4))/$sample.pgm"
  done
done
cat >run.yaml <<EOF
data: {train: {type: folder, path: $scratch/data}, size: 2, batch_size: 8}
model: {type: mlp, widths: [8], embedding: 8, dropout: 0.1}
device: cpu
precision: fp64
train: {steps: 10, log_every: 1}
EOF

# This host is "near". mpirun enters "far" by the script that stands in for ssh.
hostname near
mount --bind near data
trap 'umount -l data; rm -rf "$scratch" 2>/dev/null || true' EXIT
unshare -nmu sh -c "hostname far && mount --bind far data && touch far_is_up && exec sleep 600" &
far=$!
until [[ -e far_is_up ]]; do sleep 0.1; done
on_far=(nsenter -t "$far" -n -m -u)
ip link add name wire type veth peer name wire netns "$far"
connect() { "${@:2}" sh -c "ip link set lo up && ip address add $1/24 dev wire && ip link set wire up"; }
connect 192.0.2.1
connect 192.0.2.2 "${on_far[@]}"
printf '#!/bin/sh\nshift\nexec %s sh -c "$*"\n' "${on_far[*]}" >enter
chmod +x enter
train_on_both() {
  TMPDIR=$scratch "$mpirun" --allow-run-as-root --bind-to none --host 192.0.2.1,192.0.2.2 --mca plm_rsh_agent "$scratch/enter" \
    --mca pml ob1 --mca btl self,tcp "$tessera" train "$scratch/run.yaml" "$@"
}
losses() { grep -oE '"loss":[^,}]+' "$1/metrics.jsonl" | cut -d: -f2; }

"$tessera" train run.yaml output=alone
train_on_both "output=$scratch/both"
paste <(losses alone) <(losses both) | awk '($1 - $2) ^ 2 < 1e-18 {++equal} END {exit equal != 10}'

echo "P2 2 2 255 1 2 3 4" >far/0/extra.pgm
refuses "different data" train_on_both "output=$scratch/unequal"
rm far/0/extra.pgm

train_on_both "output=$scratch/cut" train.steps=1e9 train.log_every=2 distributed.timeout=5s 2>cut.log &
job=$!
until [[ -s cut/metrics.jsonl ]]; do kill -0 "$job" && sleep 0.1; done
"${on_far[@]}" ip link set wire down
while grep -qsx tessera /proc/*/comm; do sleep 0.1; done
"${on_far[@]}" ip link set wire up # for mpirun, which waits to hear that from the other host
status=0
wait "$job" || status=$?
tail -n 20 cut.log
((status == 1))
grep -E 'rank 0: .* timed out after 5 s' cut.log
