# shellcheck shell=bash disable=SC2154
# What every script on a host has in common. The .sh files in lib/ only define functions, and a
# script is sent those that it needs. The keys of `rayherd_node` are its variables.
#
# Lines that start with "rayherd:" are for the controller. All others are for the host's log.

# fail CAUSE [COMMAND_NUMBER [EXIT_CODE]]
fail() {
  echo "rayherd:failed ${step:-_} ${2:-0} ${3:--} $1"
  exit 1
}

# Called before a script that changes the host. One such script at a time runs for a node: an
# earlier one is ended, and the run of Ansible that it belongs to can do nothing more here.
lock_node() {
  local holder runs=()
  # Where the controller is a host too, commands would inherit the controller's secrets.
  unset "${!RAYHERD_SECRET_@}"
  # Nothing here has to succeed in writing, so that Ray can be stopped when the disk is full.
  [[ -d $folder ]] || (umask 077 && exec mkdir -p "$folder") || return 0
  { mapfile -t runs <"$folder/runs"; } 2>/dev/null
  if [[ " ${runs[*]} " != *" $run_id "* ]]; then
    ((${#runs[@]} < 10)) || runs=("${runs[@]:1}")
    printf '%s\n' "${runs[@]}" "$run_id" 2>/dev/null >"$folder/runs"
  elif [[ ${runs[-1]} != "$run_id" ]]; then
    fail "a later run has taken over this host"
  fi
  { exec 9>>"$folder/lock"; } 2>/dev/null || return 0
  if ! flock -n 9; then
    read -r holder <"$folder/lock" && kill -TERM "$holder" 2>/dev/null
    flock -w 30 9 || fail "an earlier step (process $holder) is still running"
  fi
  echo $$ 2>/dev/null >"$folder/lock"
  trap give_up HUP INT TERM PIPE
}

give_up() {
  # The signal may have come in the midst of a `read` that has changed IFS.
  local IFS=$' \t\n'
  trap '' HUP INT TERM PIPE
  end_command
  exit 1
}

changed() { echo "rayherd:changed yes"; }

# reboot_host [only_check]. The answer has to get out first.
reboot_host() {
  local program sudo=(sudo -n)
  ((EUID)) || sudo=()
  program=$(PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin type -P shutdown) || fail "it has no \`shutdown\`"
  ((! EUID)) || sudo -n -l "$program" -r now >/dev/null 2>&1 ||
    fail "$(id -un) may not run \`sudo $program -r now\` without a password"
  [[ $1 ]] || setsid sh -c 'sleep 1; exec "$@"' sh "${sudo[@]}" "$program" -r now </dev/null >/dev/null 2>&1 &
  echo "rayherd:end yes"
}
