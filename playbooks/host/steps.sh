# shellcheck shell=bash disable=SC2154
# The steps that playbooks call as `bash ~/.rayherd/CLUSTER/NODE/run STEP`.
#
# The operator's commands are variables in that private file, so they are in no process's
# arguments and Ansible never sees them. Their output is passed on behind "| ", so that nothing a
# command prints can pass for one of our "rayherd:" lines.

# A login, interactive bash that reads its text from standard input and then has none.
# shellcheck disable=SC2016
operator_shell=(bash -c 'exec bash --login -i -c "$0" 8<&0 </dev/null' '
  source ~/.bashrc 2>/dev/null
  export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore
  IFS= read -r -d "" rayherd_text <&8; exec 8<&-
  (eval "$rayherd_text")')

fail() {
  echo "rayherd:failed $1 ${3:-0} ${4:--} $2"
  exit 1
}

end_command() {
  [[ ${running:-} ]] || return 0
  signal_members KILL " $running "
  [[ $engine ]] && inside end_marked "RAYHERD_COMMAND=$$" 0
}

# run_command STEP NUMBER host|inside TEXT
run_command() {
  local began=$SECONDS status place=() output=$folder/output.$$.$1.$2
  [[ $engine && $3 == inside ]] && place=("$engine" exec -i -e "RAYHERD_COMMAND=$$" "$container")
  # Output goes to a file, as a daemon that the command leaves would hold a pipe open.
  (
    trap - INT QUIT
    exec setsid timeout -s KILL "$command_timeout" "${place[@]}" "${operator_shell[@]}"
  ) <<<"$4" >"$output" 2>&1 9>&- &
  running=$!
  wait "$running" 2>/dev/null
  status=$?
  local took=$((SECONDS - began)) timed_out=''
  ((status == 137 && took >= command_timeout)) && timed_out=yes && end_command
  running=''
  echo "rayherd:ran $1 $2 $status $took"
  tail -c 4000000 "$output" | LC_ALL=C sed -e '/^bash: cannot set terminal process group/d' \
    -e '/^bash: no job control in this shell/d' -e '/^logout$/d' -e 's/^/| /'
  echo
  rm -f "$output"
  [[ $timed_out ]] && fail "$1" "timed out after $took s" "$2"
  ((status == 0)) || fail "$1" "exited with $status after $took s" "$2" "$status"
}

run_commands() {
  local step=$1 number=0 text
  shift
  for text; do run_command "$step" $((++number)) inside "$text"; done
}

# One step at a time runs on a host. One that a lost connection left behind is ended.
take_host() {
  local holder
  exec 9>>"$folder/lock"
  if ! flock -n 9; then
    read -r holder <"$folder/lock" && kill -TERM "$holder" 2>/dev/null
    flock -w 30 9 || fail prepare "an earlier step (process $holder) is still running"
  fi
  echo $$ >"$folder/lock"
  trap 'end_command; rm -f "$0" "$folder"/output.$$.*; exit 1' HUP INT TERM PIPE
}

# Stamp the named parts as done, if this job was to do them.
record() {
  local part wanted boot
  boot=$(this_boot)
  for part; do
    wanted=wanted_$part
    [[ ${!wanted+set} ]] && echo "$boot ${!wanted}" >"$folder/stamp.$part"
  done
  return 0
}

stop_ray() {
  local old_engine old_container
  rm -f "$folder/stamp.start"
  if [[ ! $engine ]] || container_is_ours; then
    if ((${#stop_commands[@]})) && [[ $(inside report_processes) || $1 == always ]]; then
      # Whatever they do, the processes still have to go.
      (run_commands stop "${stop_commands[@]}") | grep -v ^rayherd:failed
    fi
    inside end_marked "RAYHERD_NODE=$mark" "$grace" || fail stop "some of its processes survive SIGKILL"
  fi
  # A node that ran without a container before it was given one, or the other way round.
  [[ ! $engine ]] || end_marked "RAYHERD_NODE=$mark" "$grace"
  if [[ -s $folder/container && $(<"$folder/container") != "$engine $container" ]]; then
    read -r old_engine old_container <"$folder/container"
    engine=$old_engine container=$old_container remove_container
  fi
  echo "$engine $container" >"$folder/container"
}

step_begin() {
  local part
  for part in mounts synced_files setup setup_mounts; do
    declare -p "wanted_$part" >/dev/null 2>&1 && rm -f "$folder/stamp.$part"
  done
  [[ $restarts ]] && rm -f "$folder/down"
  return 0
}

step_initialize() {
  record mounts
  run_command initialization "$1" host "${initialization_commands[$1 - 1]}"
}

step_container() { run_container; }

step_setup() {
  record mounts synced_files
  run_commands setup "${setup_commands[@]}"
}

step_start() {
  record mounts synced_files setup setup_mounts
  if [[ $take_over && $(foreign_ray servers) ]]; then
    # shellcheck disable=SC2046
    kill -KILL $(foreign_ray all) 2>/dev/null
    sleep 0.5
  fi
  stop_ray if-running
  if [[ $head_port && $(report_closed_ports "$head_address" "$head_port") ]]; then
    fail start "cannot connect to the head (worker -> head, TCP $head_address:$head_port). Is a firewall in the way?"
  fi
  if [[ $token ]]; then
    write_token
    [[ ! $engine ]] || { declare -p token && declare -f write_token && echo write_token; } |
      "$engine" exec -i "$container" bash -s
  fi
  run_commands start "${start_commands[@]}"
  [[ ! $is_head ]] || inside end_ray_monitor
}

write_token() {
  [[ -r ~/.ray/auth_token && $(<~/.ray/auth_token) == "$token" ]] && return
  # By rename, as hosts may share this home folder.
  (umask 077 && mkdir -p ~/.ray && new=$(mktemp ~/.ray/.token.XXXXXX) &&
    printf %s "$token" >"$new" && mv -f "$new" ~/.ray/auth_token)
}

step_stop() {
  stop_ray always
  remove_container || fail stop "its container could not be removed"
  if [[ $final ]]; then
    rm -f "$folder"/stamp.*
    : >"$folder/down"
  fi
}

step_finish() {
  record mounts synced_files setup setup_mounts start
  step_abandon
  echo "rayherd:finished yes"
}

step_abandon() {
  rm -f "$0"
  report_facts
}

run_step() {
  cd || exit
  take_host
  "step_$1" "${@:2}"
}
