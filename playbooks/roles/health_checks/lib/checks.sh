# shellcheck shell=bash disable=SC2154
# Health checks. Each prints "rayherd:check NAME ok", or "rayherd:check NAME failed WHY".

# run_check NAME SECONDS COMMAND, or run_check NAME SECONDS '' FUNCTION ARGUMENT...
run_check() {
  local name=$1 command_timeout=$2 text=$3 status trouble printed step=health is_ours=${4:+yes}
  shift 3
  ((! $#)) || add_call "$@"
  printed=$(try_command "check $name" host "$text"; echo "rayherd:trouble $trouble")
  trouble=${printed##*rayherd:trouble }
  if [[ ! $trouble ]]; then
    echo "rayherd:check $name ok"
    return
  fi
  # Its last line of output is the reason.
  printed=$(sed -n 's/^  \(.*[^ ].*\)/\1/p' <<<"$printed" | tail -n 1)
  echo "rayherd:check $name failed ${printed:-it $trouble}"
  failed_checks+=" $name"
}

fail_if_checks_failed() { [[ ! $failed_checks ]] || fail "it fails the health check$failed_checks"; }

# The checks that come with rayherd.

# check_free_disk PATH MEGABYTES
check_free_disk() {
  local free
  free=$(df -B1000000 --output=avail -- "${1/#\~/"$HOME"}" | tail -n 1) && [[ $free ]] || return
  ((free >= $2)) || { echo "$1 has $((free)) MB free, and $2 MB are wanted" && return 1; }
}

check_mount() {
  mountpoint -q -- "$1" || { echo "nothing is mounted at $1" && return 1; }
  # A dead NFS server leaves the mount in place, and makes this hang or fail.
  stat -f -- "$1" >/dev/null
}

check_gpus() {
  local nvidia amd
  nvidia=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU ')
  amd=$(cat /sys/class/kfd/kfd/topology/nodes/*/gpu_id 2>/dev/null | grep -cvx 0)
  ((nvidia + amd >= $1)) || { echo "$((nvidia + amd)) of $1 GPUs were found" && return 1; }
}
