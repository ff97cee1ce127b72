# shellcheck shell=bash disable=SC2154
# For a machine that starts Ray itself, such as a Slurm job.

make_join_folder() {
  : "${RAY_CLOUD_INSTANCE_ID:?must be set to the id of this instance}"
  folder=~/.rayherd/$cluster/$RAY_CLOUD_INSTANCE_ID
  trap 'rm -rf "$folder"; end_what_is_left </dev/null >/dev/null 2>&1 &' EXIT
  trap 'exit 143' TERM
}

# Without cgroups, Slurm loses a process whose shell has ended. Ray gets its 30 s to drain.
end_what_is_left() {
  local entry=RAY_CLOUD_INSTANCE_ID=$RAY_CLOUD_INSTANCE_ID own=$BASHPID left seconds
  unset RAY_CLOUD_INSTANCE_ID
  for ((seconds = 0; seconds < 30; seconds++)); do
    left=$(grep -lszxF -e "$entry" /proc/[0-9]*/environ | cut -d/ -f3 | grep -vx "$own\|$$") || break
    sleep 1
  done
  # shellcheck disable=SC2086
  [[ ! $left ]] || kill -KILL $left
  forget_ray_address "$head"
}

# join_step STEP COMMAND...
join_step() {
  local step=$1 number=0 command text on_host='' starts_ray=''
  shift
  [[ $step != initialization ]] || on_host=yes
  [[ $step != start ]] || starts_ray=yes
  for command; do
    ((++number))
    wrap_command "$command"
    in_login_shell <<<"exec 5>&-"$'\n'"$text" ||
      { echo "rayherd: $step command $number of $# exited with $?" >&2 && exit 1; }
  done
}
