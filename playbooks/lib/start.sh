# shellcheck shell=bash disable=SC2154
# What rayherd_commands does around the commands that start a node's Ray.

begin_start() {
  # A Ray that is started under sudo or as a service shows no mark, and is known by its GCS.
  local gcs="*$head*:$port"
  [[ ! $is_head ]] || gcs="*:$port"
  [[ ! $engine ]] || container_is_ours ||
    fail "its container is not running: run \`rayherd up\` without --restart-only"
  remove_stamps start
  note_start $((command_timeout * total)) "$gcs"
}

end_start() {
  limit_start "$join_timeout"
  [[ ! $is_head ]] || inside end_ray_monitor
  # Such a file is for one start alone.
  ! compgen -G "$folder/start.d/*.once.sh" >/dev/null || rm -f "$folder"/start.d/*.once.sh
  note_what_runs
  note_baseline
  inside note_session
}

# Remember what the start commands have left running, so that its death can be noticed.
note_what_runs() {
  local found
  if [[ $engine ]]; then found=(container); else find_node_processes; fi
  if [[ "${found[*]} " == *" raylet "* ]]; then
    echo raylet >"$folder/left"
    check_that_ray_outlives_the_login "${found[@]}"
  elif ((${#found[@]})); then
    echo process >"$folder/left"
  fi
}

check_that_ray_outlives_the_login() {
  local process
  for process; do
    [[ $process == *" raylet" ]] && grep -qs '/session-.*\.scope' "/proc/${process%% *}/cgroup" &&
      ends_processes_at_logout &&
      fail "systemd would end Ray when this login ends (KillUserProcesses=yes). Add $(id -un) to KillExcludeUsers in /etc/systemd/logind.conf"
  done
  return 0
}

ends_processes_at_logout() {
  local settings=(/etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf)
  ((EUID)) &&
    grep -hsE '^\s*KillUserProcesses\s*=' "${settings[@]}" | tail -n 1 | grep -qiE '=\s*(yes|true|on|1)' &&
    ! grep -qsE "^\s*KillExcludeUsers\s*=(.*\s)?$(id -un)(\s|\$)" "${settings[@]}"
}

# Only sessions that are on this list are ever pruned. Ray leaves applications' code open to all.
note_session() {
  local found process value list=~/.rayherd/$mark/sessions
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" raylet" ]] && find_entry "${process%% *}/cmdline" --session_dir= || continue
    grep -qsxF -e "$value" "$list" || echo "$value" >>"$list"
    chmod go= "$value/runtime_resources"
  done 2>/dev/null
  return 0
}
