# shellcheck shell=bash disable=SC2154
# Running the operator's commands. Their text travels on standard input, so it is in no process's
# arguments. Their output is indented, so nothing in it can pass for a "rayherd:" line.

# The one shell of all the operator's commands: a login, interactive bash. It runs the text on
# descriptor 6, with 7, 8 and 9 as its streams. The login scripts get this shell's own streams.
# Their aliases are off until the text turns them on, for the operator's own words.
login_shell() {
  # shellcheck disable=SC2016
  exec bash --login -i -c '
    source ~/.bashrc 2>/dev/null
    set +m; trap : INT; export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore
    IFS= read -r -d "" rayherd_text <&6
    (exec <&7 >&8 2>&9 6<&- 7<&- 8>&- 9>&-; set --; shopt -u expand_aliases; eval "$rayherd_text")' bash "$@"
}

# in_login_shell [WORD...]: run the text on standard input. The words may enter a container first.
# The text can reach the shell's own standard error on descriptor 5.
in_login_shell() {
  "$@" bash -c "$(declare -f login_shell); login_shell 6<&0 </dev/null 5>&2 7<&0 8>&1 9>&1"
}

# The same in a session of its own, on the host or inside.
in_own_session() {
  local enter=()
  export RAYHERD_COMMAND=$command_id
  [[ ! $engine || $1 != inside ]] || enter=("$engine" exec -i -e RAYHERD_COMMAND "$container")
  in_login_shell setsid "${enter[@]}"
  printf '\nrayherd:exited %s\n' $? >&2
}

# Copy standard input to the file $1, which is emptied whenever it reaches 8 MB. So a daemon that
# a command leaves behind can go on printing, and fills no disk.
keep_output() {
  trap '' XFSZ
  ulimit -f 8000
  { exec >>"$1"; } 2>/dev/null || exec cat >/dev/null
  until cat 2>/dev/null; do : >/proc/self/fd/1 || exec cat >/dev/null; done
}

# Print the last 1 MB of a file, indented.
print_output() {
  local LC_ALL=C text
  # Most commands say little, and then a fork costs more than bash's own work.
  if IFS= read -r -d '' -n 4000 text <"$1"; then
    tail -c 1000000 "$1" | LC_ALL=C sed -e 's/^/  /'
    echo
  elif [[ $text ]]; then
    text=${text%$'\n'}
    printf '  %s\n' "${text//$'\n'/$'\n'  }"
  fi
}

end_command() {
  [[ ${command_id:-} ]] || return 0
  [[ ! $engine ]] || inside end_marked "RAYHERD_COMMAND=$command_id" 0
  end_marked "RAYHERD_COMMAND=$command_id" 0
}

# `ray start --block` never returns. Its work is done once its raylet runs.
is_blocking_ray() {
  local marked found pid
  find_marked "RAYHERD_COMMAND=$1" && find_members "$marked" || return
  [[ "${found[*]} " == *" raylet "* ]] || return
  for pid in "${found[@]%% *}"; do
    grep -qszx -e --block "/proc/$pid/cmdline" && return
  done
  return 1
}

# Follow the login shell's own messages on descriptor 7 until its command has ended or timed out.
# Sets `status`, which stays empty after a timeout, and `began` if the shell got to the command.
await_command() {
  local line deadline=$((SECONDS + command_timeout)) next_check=$((SECONDS + 2))
  while [[ ! $status ]] && ((SECONDS <= deadline)); do
    IFS= read -r -t 1 -u 7 line || (($? > 128)) || status=1
    case $line in
    *rayherd:began) began=yes ;;
    rayherd:exited\ *) status=${line#* } ;;
    '' | logout | bash:*process\ group* | bash:*job\ control*) ;;
    *) ((${#shell_output} > 4000)) || shell_output+="  $line"$'\n' ;;
    esac
    if [[ ! $status ]] && ((SECONDS >= next_check)); then
      next_check=$((SECONDS + 1))
      # Once the controller has gone, this raises SIGPIPE, which ends the command.
      echo
      [[ $starts_ray ]] && inside is_blocking_ray "$command_id" && status=0
    fi
  done
}

# try_command TITLE host|inside COMMAND. Sets `status`, and `trouble` if it failed.
try_command() {
  local text began='' shell_output='' started=$SECONDS took output
  command_id=$$-$RANDOM$RANDOM status='' trouble=''
  # In memory, so that "No space left on device" can be reported.
  [[ ${outputs:-} ]] || outputs=$(exec mktemp -d -p /dev/shm 2>/dev/null) || outputs=$(exec mktemp -d)
  trap 'rm -rf "$outputs"' EXIT
  output=$outputs/$command_id
  wrap_command "$3"
  exec 7< <(
    exec 2>&1 3>&1 9>&-
    shopt -s lastpipe
    in_own_session "$2" <<<"echo rayherd:began >&5; exec 5>&-"$'\n'"$text" 3>&- | keep_output "$output"
  )
  await_command
  took=$((SECONDS - started))
  if [[ ! $status ]]; then
    trouble="timed out after $took s"
    end_command
  elif ((status)); then
    trouble="exited with $status after $took s"
  elif [[ ! $began ]]; then
    trouble="did not run: ~/.bashrc or the login profile exits, or starts another shell"
  fi
  # Descriptor 7 closes once all output is written. A daemon keeps it open, so do not wait long.
  if [[ $trouble ]]; then read -r -d '' -t 1 -u 7 _; else read -r -d '' -t 0.05 -u 7 _; fi
  exec 7<&-
  command_id=''
  printf '=== %s: exit code %s after %s s\n%s' "$1" "${status:-137}" "$took" "$shell_output"
  [[ ! -e $output ]] || print_output "$output"
}

# For rayherd_commands: `commands`, which follow `done` others of `total`. A failure is final.
run_commands() {
  local number=${done:-0} command status trouble place
  for command in "${commands[@]}"; do
    place=inside
    # As in Ray, a command that starts with the container engine's name is meant for the host.
    [[ ! $on_host && $command != "$engine "* ]] || place=host
    try_command "$step command $((++number))" $place "$command"
    if [[ $trouble && $starts_ray ]] && agent_was_slow; then
      try_command "$step command $number" $place "$command"
      [[ ! $trouble ]] || ! agent_was_slow || trouble+=": twice, Ray's agent took too long to start. Is the host overloaded?"
    fi
    [[ ! $trouble ]] || fail "$step command $number of $total $trouble" "$number" "$status"
  done
}

# run_on_host TITLE COMMAND: a command of ours that may be slow, or holds the operator's shell text.
run_on_host() {
  local status trouble conda_env='' venv='' is_ours=yes
  try_command "$1" host "$2"
  [[ ! $trouble ]] || fail "$1 $trouble" 0 "$status"
}
