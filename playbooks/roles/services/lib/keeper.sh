# shellcheck shell=bash disable=SC2154
# The keeper: one process on each member, which keeps the store and the controller running, and
# ends a head that its standbys no longer answer. All that it starts has RAYHERD_SERVICE.

# Whether the process in the file $1.pid is alive, and is one of this node's services.
is_running_from() {
  local pid
  { read -r pid <"$1.pid"; } 2>/dev/null && grep -qszxF "RAYHERD_SERVICE=$mark" "/proc/$pid/environ"
}

# end_service NAME SIGNAL [-]: with "-", its whole process group.
end_service() {
  is_running_from "$1" || return 0
  kill "-$2" -- "${3:-}$(<"$1.pid")"
  await_pids 100 "$(<"$1.pid")" || kill -KILL "$(<"$1.pid")"
}

start_keeper() {
  local tenths
  is_running_from keeper || bash keeper.sh </dev/null >/dev/null 2>&1 7<&- 8>&- 9>&-
  for ((tenths = 0; tenths < 100; tenths++)); do
    is_running_from keeper && return
    sleep 0.1
  done
  return 1
}

# The whole of keeper.sh.
keep_services() {
  enter_services || exit
  if [[ ${RAYHERD_SERVICE:-} != "$mark" ]]; then
    # It must outlive the login, and hold none of its secrets.
    env -i HOME="$home" PATH="$PATH" RAYHERD_SERVICE="$mark" setsid bash "$PWD/keeper.sh" </dev/null >/dev/null 2>&1 &
    exit
  fi
  umask 077
  exec 7>>keeper.lock && flock -w 2 7 || exit
  echo $$ >keeper.pid
  if [[ $controller ]]; then
    (exec 7>&- && while keep_controller; do sleep 1; done) &
  fi
  if [[ $tools ]]; then
    (exec 7>&- && while keep_store; do sleep 1; done | fence_when_unconfirmed) &
  fi
  # If either ends, so does the keeper, and a controller then starts another.
  wait -n
  kill -KILL 0
}

# It prints a line unless this is a head that is not confirmed.
keep_store() {
  if ! is_running_from store; then
    (setsid "$home/$tools/bin/valkey-server" valkey.conf 2>&1 | keep_output store.log) </dev/null >/dev/null &
    await_store && (lock_term && read_term && apply_term) >/dev/null
  fi
  ! confirm_head || echo
}

# The time runs here, so that a store or a disk that hangs cannot hold it up.
fence_when_unconfirmed() {
  local status
  while :; do
    read -r -t "$timeout" _ && continue
    status=$?
    read_term
    [[ $role != head ]] || ((acknowledgements == 0)) || kill_head
    ((status > 128)) || return
  done
}

# It runs on the head, and on a standby only while the head is silent or is being moved.
wants_controller() {
  local position linked silent
  read_term
  [[ ! $tools || $role == head ]] && return
  [[ $role == standby ]] && { ((fenced_for > number)) || { read_store && ((silent >= 2)); }; }
}

keep_controller() {
  if ! wants_controller; then
    end_service controller TERM
  elif ! is_running_from controller && ((SECONDS >= next_start)); then
    next_start=$((SECONDS + 5))
    # What it remembers from an earlier term is out of date. The record has what matters.
    [[ $(cat controller.term 2>/dev/null) == "$number" ]] || rm -f ../controller/.local/state/rayherd/*/state.db*
    echo "$number" >controller.term
    (HOME=$folder/controller LANG=C.UTF-8 setsid bash -c 'echo $$ >controller.pid; cd; exec "$@"' bash \
      "$home/$controller/bin/python" -I -m rayherd run "$folder" --cluster-name "$cluster" --on-head "$member" 2>&1 |
      keep_output controller.log) </dev/null >/dev/null &
  fi
  return 0
}

# For services_keeper.
install_keeper() {
  local program old=''
  if [[ ! $tools$controller ]]; then
    [[ ! -e $folder/services ]] || { changed && end_services "$mark"; }
    return 0
  fi
  for program in setsid ${controller:+ssh setpriv}; do
    command -v "$program" >/dev/null || fail "$program is missing, which ${controller:+the controller on }a head needs"
  done
  mkdir -p "$folder/services" && cd "$folder/services" || fail "cannot write to $folder"
  old=$(cat settings.sh keeper.sh 2>/dev/null)
  write_file services/settings.sh "$settings_text"$'\n'"host_name=$HOSTNAME"$'\n'
  write_file services/keeper.sh "$keeper_text"
  if [[ $old != "$(cat settings.sh keeper.sh)" ]]; then
    changed
    end_service keeper KILL -
    end_service controller TERM
  fi
  # What `down` could not reach is from an earlier cluster.
  read_term
  [[ ! $restart_store && $role != down ]] || end_service store TERM
  [[ $role != down ]] || rm -rf store dump.rdb ../record
  start_keeper || fail "its services do not start. Is the home folder full, or mounted noexec?"
  [[ ! $tools ]] || await_store || fail "Valkey does not start: $(tail -n 1 store.log)"
  start_at_boot
  [[ ! $controller ]] || check_controllers_key
  for program in "${folder%/*}"/programs/controller-*; do
    [[ ${program##*/} == "${controller##*/}" || $(find /proc/[0-9]*/exe -lname "*/${program##*/}/*" 2>/dev/null) ]] ||
      rm -rf "$program"
  done
}

check_controllers_key() {
  local data=$folder/controller/.local/share/rayherd/${mark%/*} output
  output=$(ssh -F "$data/ssh_config" -i "$data/controller.key" -o "UserKnownHostsFile=\"$data/known_hosts\"" \
    -o IdentitiesOnly=yes -o BatchMode=yes -o StrictHostKeyChecking=accept-new -- "$login_address" true 2>&1 9>&-) ||
    fail "the controller's key does not work there (${output//[$'\r\n']/ }). sshd must read ~/.ssh/authorized_keys"
}

start_at_boot() {
  local found
  rm -f lacks
  [[ $controller ]] || { set_boot_line "$mark" && return; }
  find_members all 'cron*'
  if ! command -v crontab >/dev/null || ((${#found[@]} == 0)); then
    echo "a running cron" >lacks
  elif ! set_boot_line "$mark" "@reboot bash ${PWD#"$home"/}/keeper.sh"; then
    echo "the right to use crontab" >lacks
  fi
}

# set_boot_line MARK [LINE]: in the user's crontab, whose other lines stay.
set_boot_line() {
  local old new
  command -v crontab >/dev/null || return 0
  # Only a crontab that is known to be missing counts as empty.
  if ! old=$(LC_ALL=C crontab -l 2>&1); then
    [[ $2 ]] || return 0
    [[ $old == *"no crontab"* ]] && old='' || return
  fi
  new=$([[ ! $old ]] || grep -vF " # rayherd:$1;" <<<"$old"; [[ ! $2 ]] || echo "$2 # rayherd:$1;")
  [[ $new == "$old" ]] || crontab - <<<"$new"
}

# end_services MARK. The term of a `down` stays, so that no member that missed it can go on.
end_services() (
  end_marked "RAYHERD_SERVICE=$1" 0
  set_boot_line "$1"
  cd "$home/.rayherd/$1" 2>/dev/null && [[ -e services ]] || return 0
  # The controller's shared connections have overwritten their environment, and so bear no mark.
  for link in $(find /proc/[0-9]*/cwd -maxdepth 0 -lname "$(pwd -P)/controller*" 2>/dev/null); do
    ! grep -qsx ssh "${link%/*}/comm" || kill "${link//[!0-9]/}"
  done
  rm -rf controller services.stamp start.d/standby.sh
  ! grep -qs "^tools='\?\." services/settings.sh || rm -rf {,start.d/}gcs_storage.sh gcs
  grep -qs ' down ' services/term || rm -f services/term
  find services -mindepth 1 ! -name term -delete
)

report_services() {
  local line
  { read -r line <"$folder/services.stamp"; } 2>/dev/null && echo "rayherd:services $line"
  { read -r line <"$folder/services/lacks"; } 2>/dev/null && echo "rayherd:detail boot_lacks $line"
  [[ ! -s $folder/removed_users ]] || echo "rayherd:detail removed_users $(paste -sd, "$folder/removed_users")"
  [[ ! -e ${folder%/*}/has_keys && ! -e $folder/services/settings.sh ]] || echo "rayherd:has_files yes"
  return 0
}

# For ray_stop_services.
remove_services() {
  [[ -e ${folder%/*}/has_keys || -e $folder/services.stamp ]] && changed || return 0
  end_marked "RAYHERD_SERVICE=${mark%/*}/[^/]*" 0
  end_services "$mark"
  users=() && admit_users
  set_authorized_keys controller || fail "cannot remove the controller's key from ~/.ssh/authorized_keys"
  rm -f "${folder%/*}/has_keys" "$folder"/{services.stamp,removed_users}
}

# discard_credentials FILE...: for `token rotate`. The services go first, or they would repair Ray.
discard_credentials() {
  if [[ -e $folder/services/settings.sh ]]; then
    end_services "$mark"
    rm -f "$folder/services/term"
  fi
  [[ $engine ]] && ! container_is_ours || inside kill_node_processes '' || return
  remove_stamps start
  ! cd "$folder" 2>/dev/null || rm -rf -- "$@" removed_users started left || return
  echo "rayherd:end yes"
}

# enroll_host KEY_LINE HAS_STORE MEMBER_MARK...
enroll_host() {
  local other had_store file
  set_authorized_keys controller ${1:+"$1"} || fail "cannot write ~/.ssh/authorized_keys"
  for file in "${folder%/*}"/*/services/settings.sh; do
    other=${file%/services/*} && other=${mark%/*}/${other##*/}
    # In a home folder that hosts share, it may be another host's.
    grep -qsxF "host_name=$HOSTNAME" "$file" || continue
    had_store=$(source "$file" && echo "${tools:+yes}")
    if [[ " ${*:3} " != *" $other "* ]]; then
      end_services "$other"
      rm -rf "${file%/services/*}"/{record,token,authority.*}
    elif [[ $had_store && ! $2 ]]; then
      end_services "$other"
    fi
  done
  echo "rayherd:end yes"
}

report_programs() {
  local program key=$folder/controller/.local/share/rayherd/${mark%/*}/controller.key
  echo "rayherd:detail programs_architecture $(uname -m)"
  for program in "${folder%/*}"/programs/*/; do
    program=${program%/} && echo "rayherd:detail program_${program##*/} yes"
  done
  [[ ! -e $key ]] || echo "rayherd:detail controller_key $(sha256sum <"$key" | cut -c-16)"
}
