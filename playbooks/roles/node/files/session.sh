# shellcheck shell=bash disable=SC2154
# What every script on a host has in common. The .sh files in this folder only define functions.
# They are sent ahead of each script, and so are the keys of `rayherd_node`, as variables.
#
# Lines that start with "rayherd:" are for the controller. All others are for the host's log.

# fail CAUSE [COMMAND_NUMBER [EXIT_CODE]]
fail() {
  echo "rayherd:failed $step ${2:-0} ${3:--} $1"
  exit 1
}

# Called before a script that changes the host. One such script at a time runs for a node: an
# earlier one is ended, and the run of Ansible that it belongs to can do nothing more here.
lock_node() {
  local holder runs=()
  cd || exit 1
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
  remove_saved_scripts
  exit 1
}

# write_file NAME TEXT: a private file in the node's folder.
write_file() {
  (umask 077 && { [[ $1 != */* ]] || mkdir -p "$folder/${1%/*}"; } && printf %s "$2" >"$folder/$1") ||
    fail "cannot write $folder/$1"
}

# share_file NAME TEXT: the same, and also in the node's container, whose home folder is another.
share_file() {
  write_file "$@"
  [[ ! $engine ]] || inside write_in_home "${folder#"$HOME"/}/$1" "$2" || fail "cannot write $1 in its container"
}

write_in_home() (umask 077 && mkdir -p ~/"${1%/*}" && printf %s "$2" >~/"$1")

# Scripts that playbooks/compat has left for `rayherd_run`. They hold secrets.
remove_saved_scripts() { [[ ! -e $folder/saved ]] || rm -rf "$folder/saved"; }

# Let one controller at a time change the cluster: take_lease HOLDER SECONDS FORCE.
take_lease() {
  local holder until now
  mkdir -p "$cluster_folder" && exec 9>>"$cluster_folder/lease" && flock -w 5 9 || return
  now=$(date +%s)
  read -r until holder <"$cluster_folder/lease"
  if [[ $holder && $holder != "$1" && ! $3 && $until =~ ^[0-9]+$ ]] && ((until > now)); then
    echo "rayherd:holder $holder"
  else
    echo "$((now + $2)) $1" >"$cluster_folder/lease"
  fi
}
