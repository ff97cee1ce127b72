# shellcheck shell=bash disable=SC2154
# Telling whose a Ray is when it does not show this node's mark: sudo hides a process's
# environment, and a service manager does not pass it on.

# Set `born` to the start time of process $1, in hundredths of a second since the boot.
find_birth() {
  local stat
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  born=${20}
}

# note_start SECONDS GCS: a Ray that starts here between this script's beginning and that many
# seconds from now, and whose GCS matches the pattern, is this node's.
note_start() {
  local boot born
  find_boot
  find_birth $$
  echo "$boot $born $((born + (SECONDS + $1) * 100)) $2" >"$folder/started"
}

# Shorten that time, so that it ends $1 seconds from now.
limit_start() {
  local boot from gcs born
  read -r boot from _ gcs <"$folder/started" && find_birth $$ || return
  echo "$boot $from $((born + (SECONDS + $1) * 100)) $gcs" >"$folder/started"
}

# Set `unmarked` like `found`, to the processes of a Ray that `note_start` has claimed.
find_unmarked_ray() {
  local boot noted from until gcs born value found process pid sessions=''
  unmarked=()
  { read -r noted from until gcs <"$folder/started"; } 2>/dev/null || return
  find_boot
  [[ $noted == "$boot" ]] || return
  find_members all
  for process in "${found[@]}"; do
    pid=${process%% *} process=${process#* }
    [[ $process == *" raylet" || $process == *" gcs_server" ]] || continue
    if find_entry "$pid/environ" RAYHERD_NODE=; then
      [[ $value != "$mark" ]] || return
      continue
    fi
    find_birth "$pid" && ((from <= born && born <= until)) || continue
    find_entry "$pid/cmdline" --gcs-address= || find_entry "$pid/cmdline" --gcs_server_port=
    # shellcheck disable=SC2053
    [[ $value == $gcs || $value == "${gcs##*:}" ]] && sessions+=" ${process%% *} "
  done
  # Such a session may be a service manager's own, so only its Ray counts.
  find_members "$sessions"
  for process in "${found[@]}"; do
    find_birth "${process%% *}" && ((born >= from)) && is_ray "${process%% *}" "${process#* * }" &&
      unmarked+=("$process")
  done
  ((${#unmarked[@]}))
}

# Wait up to $1 tenths of a second until none of the other arguments is a live process.
await_pids() {
  local tenths pid stat
  for ((tenths = 0; tenths < $1; tenths++)); do
    for pid in "${@:2}"; do
      { read -r stat <"/proc/$pid/stat"; } 2>/dev/null && [[ ${stat##*) } != Z* ]] &&
        sleep 0.1 && continue 2
    done
    return 0
  done
  return 1
}

# End the Ray that `note_start` has claimed, allowing $1 tenths of a second for a clean exit.
end_unmarked_ray() {
  local unmarked pids process boot from gcs
  find_unmarked_ray || return 0
  pids=("${unmarked[@]%% *}")
  for process in "${unmarked[@]}"; do
    [[ $process != *" raylet" ]] || { send_signal TERM "${process%% *}" && await_pids "$1" "${process%% *}"; }
  done
  send_signal TERM "${pids[@]}"
  await_pids 5 "${pids[@]}" || send_signal KILL "${pids[@]}"
  await_pids 100 "${pids[@]}" ||
    fail "its Ray runs as another user, and sudo cannot end it. Stop it in stop_ray_commands"
  # A service manager may start it again, and that Ray is this node's too.
  read -r boot from _ gcs <"$folder/started"
  echo "$boot $from $((2 ** 60)) $gcs" >"$folder/started"
  sleep "${restart_wait:-5}"
  find_members all ray
  ! find_unmarked_ray && ! began_after_this_script "${found[@]%% *}" ||
    fail "a service manager has started its Ray again. Stop the service in stop_ray_commands"
}

began_after_this_script() {
  local born ours pid
  find_birth $$ && ours=$born
  for pid; do find_birth "$pid" && ((born > ours)) && grep -qszx start "/proc/$pid/cmdline" && return; done
  return 1
}

# Set `foreign` to the pids of this user's Ray processes that are not this cluster's. With
# "servers", only the raylet and the GCS: the rest can be leftovers, and drivers look like it.
find_foreign_ray() {
  local marked unmarked found process pid name
  foreign=()
  find_members all
  [[ "${found[*]} " == *" raylet "* || "${found[*]} " == *" gcs_server "* ]] || return
  find_cluster_sessions
  find_unmarked_ray
  for process in "${found[@]}"; do
    pid=${process%% *} process=${process#* } name=${process#* }
    [[ -O /proc/$pid && $marked != *" ${process%% *} "* ]] || continue
    [[ " ${unmarked[*]%% *} " != *" $pid "* ]] || continue
    if [[ $name == raylet || $name == gcs_server ]] || { [[ $1 == all ]] && is_ray "$pid" "$name"; }; then
      is_in_our_container "$pid" || foreign+=("$pid")
    fi
  done
  ((${#foreign[@]}))
}

end_foreign_ray() {
  local foreign
  find_foreign_ray servers && find_foreign_ray all || return 0
  kill -KILL "${foreign[@]}" 2>/dev/null
  await_pids 50 "${foreign[@]}"
}
