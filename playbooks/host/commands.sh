# shellcheck shell=bash disable=SC2154
# Running the operator's commands.
#
# They are variables in a private script, so they are in no process's arguments and Ansible never
# sees them. Their output is passed on behind "| ", so that nothing a command prints can pass for
# one of our "rayherd:" lines.

# A login, interactive bash that reads its text from descriptor 8 and has no standard input.
# shellcheck disable=SC2016
operator_shell=(bash --login -i -c '
  source ~/.bashrc 2>/dev/null
  export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore
  IFS= read -r -d "" rayherd_text <&8; exec 8<&-
  (eval "$rayherd_text")')

# fail STEP CAUSE [NUMBER [EXIT_CODE]]
fail() {
  echo "rayherd:failed $1 ${3:-0} ${4:--} $2"
  exit 1
}

end_command() {
  [[ ${session:-} ]] || return 0
  signal_members KILL " $session "
  [[ $engine ]] && inside end_marked "RAYHERD_COMMAND=$$" 0
}

# try_command STEP NUMBER host|inside TEXT. Sets `status`, and `trouble` if it failed.
try_command() {
  local began=$SECONDS took output=$folder/output.$$.$1.$2 shell=("${operator_shell[@]}")
  # Output goes to a file, as a daemon that the command leaves would hold a pipe open.
  (
    trap - INT QUIT
    if [[ $engine && $3 == inside ]]; then
      # shellcheck disable=SC2016
      shell=("$engine" exec -i -e "RAYHERD_COMMAND=$$" "$container"
        bash -c 'exec "$@" 8<&0 </dev/null' bash "${shell[@]}")
    else
      exec 8<&0 </dev/null
    fi
    exec setsid timeout -s KILL "$command_timeout" "${shell[@]}"
  ) <<<"$4" >"$output" 2>&1 9>&- &
  session=$!
  wait "$session" 2>/dev/null
  status=$? took=$((SECONDS - began)) trouble=''
  echo "rayherd:ran $1 $2 $status $took"
  if ((status == 137 && took >= command_timeout)); then
    trouble="timed out after $took s" status=''
    end_command
  elif ((status)); then
    trouble="exited with $status after $took s"
  fi
  session=''
  pass_on "$output"
}

# Print the last 1 MB of a file.
pass_on() {
  local LC_ALL=C text
  # Most commands say little, and then a fork costs more than bash's own work.
  if IFS= read -r -d '' -n 4000 text <"$1"; then
    tail -c 1000000 "$1" | LC_ALL=C sed -e 's/^/| /'
    echo
  else
    printf '| %s\n' "${text//$'\n'/$'\n'| }"
  fi
}

run_command() {
  local status trouble
  try_command "$@"
  [[ ! $trouble ]] || fail "$1" "${doing:+$doing }$trouble" "$2" "$status"
}

# run_commands run_command|try_command STEP TEXT...
run_commands() {
  local run=$1 step=$2 number=0 text
  shift 2
  for text; do "$run" "$step" $((++number)) inside "$text"; done
}
