# shellcheck shell=bash disable=SC2154
# For a machine that starts Ray itself, such as a Slurm job.

make_join_folder() {
  : "${RAY_CLOUD_INSTANCE_ID:?must be set to the id of this instance}"
  folder=~/.rayherd/$cluster/$RAY_CLOUD_INSTANCE_ID
  trap 'rm -rf "$folder"; forget_ray_address "$head"' EXIT
  trap 'exit 143' TERM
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
