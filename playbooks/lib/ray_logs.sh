# shellcheck shell=bash disable=SC2154
# The folder of Ray's own logs, which --temp-dir or RAY_TMPDIR may have moved.

print_log_folder() {
  local found process value
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" raylet" ]] && find_entry "${process%% *}/cmdline" --log_dir= && echo "$value" && return
  done
}

# Set `logs` to the one that was noted at the last start.
find_log_folder() {
  { read -r _ _ logs <"$folder/baseline"; } 2>/dev/null
  logs=${logs:-/tmp/ray/session_latest/logs}
}

report_log_folder() {
  local logs
  find_log_folder
  echo "rayherd:log_folder $logs"
}

# Ray's log monitor sends each line of this file to every driver.
tell_drivers() {
  local logs
  find_log_folder
  inside append_lines "$logs/events/event_AUTOSCALER.log" "$@"
}

append_lines() { printf '%s\n' "${@:2}" >>"$1"; }
