# shellcheck shell=bash disable=SC2154
# A member's part in a term: it holds the GCS's store as the head, or replicates it as a standby.
# All of this runs in the node's folder "services".

enter_services() { cd "$folder/services" 2>/dev/null && source ./settings.sh 2>/dev/null; }

lock_term() { exec 8>>term.lock && flock -w 20 8; }

# `role` is head, standby, down or none. `encoded` is the term as the controller wrote it.
read_term() {
  number=0 fenced_for=0 role=none head_address=- acknowledgements=0 encoded=- fenced_by=- fenced_at=0
  { read -r number fenced_for role head_address acknowledgements encoded fenced_by fenced_at <term; } 2>/dev/null
  return 0
}

# A promise must outlast a loss of power.
write_term() {
  echo "$number $fenced_for $role $head_address $acknowledgements $encoded $fenced_by $fenced_at" >term.new &&
    sync term.new && mv -f term.new term && sync .
}

# Run the commands on standard input.
ask_store() { VALKEYCLI_AUTH=$(<password) timeout 5 "$home/$tools/bin/valkey-cli" -s store.sock 2>/dev/null; }

# Standbys log in as a user of their term, so that one which is left behind cannot answer a head.
apply_term() {
  local own='' hash commands='REPLICAOF 127.0.0.1 1'
  if ((fenced_for == number)) && [[ $role == head ]]; then
    own=term-$number hash=$(sha256sum <password)
    commands="ACL SETUSER $own on #${hash%% *} +psync +sync +replconf +ping"
    commands+=$'\n'"CONFIG SET min-replicas-to-write $acknowledgements"$'\nREPLICAOF NO ONE'
  elif ((fenced_for == number)) && [[ $role == standby ]]; then
    commands="CONFIG SET masteruser term-$number"$'\n'"REPLICAOF $head_address $port"
  fi
  ask_store <<<'ACL USERS' | sed -n "/^$own\$/!s/^term-/ACL DELUSER &/p" | ask_store >/dev/null
  [[ $(ask_store <<<"$commands" | tail -n 1) == OK* ]]
}

# write_heartbeat COUNT MILLISECONDS: succeed if that many standbys acknowledge it in time.
write_heartbeat() {
  local pattern=$'^[01]\n[0-9]+\n([0-9]+)$' key=rayherd:heartbeat
  [[ $(ask_store <<<"HSET $key term $number"$'\n'"HINCRBY $key count 1"$'\n'"WAIT $1 $2") =~ $pattern ]] &&
    ((BASH_REMATCH[1] >= $1))
}

# Whether this host may go on being the head, if it is one.
confirm_head() (
  lock_term && read_term || return
  [[ $role == head ]] || return 0
  ((fenced_for == number)) && write_heartbeat "$acknowledgements" 900 && printf '%(%s)T\n' -1 >confirmed
)

kill_head() {
  local marked
  ! find_marked "RAYHERD_NODE=$mark" || signal_members KILL "$marked"
  [[ ! $marked ]] || await_members "$marked" 100 gcs_server
}

# Set `position`, `linked`, and `silent` to the seconds for which the head has sent nothing.
read_store() {
  local answer name value now
  local -A info
  answer=$(ask_store <<<$'HMGET rayherd:heartbeat term count\nINFO replication server')
  { read -r name && read -r value; } <<<"$answer"
  [[ $answer == *master_repl_offset:* && $name =~ ^[0-9]*$ ]] || return
  position="${name:-0} ${value:-0}"
  while IFS=$':\r' read -r name value _; do info[${name:-_}]=$value; done <<<"$answer"
  position+=" ${info[master_repl_offset]}" linked='' silent=0
  [[ $role == standby && ${info[master_sync_in_progress]} != 1 ]] || return 0
  [[ ${info[master_link_status]} != up ]] || { linked=yes silent=${info[master_last_io_seconds_ago]} && return; }
  silent=${info[master_link_down_since_seconds]}
  ((silent >= 0)) || silent=${info[uptime_in_seconds]}
  printf -v now '%(%s)T' -1
  ((silent < now - fenced_at)) || silent=$((now - fenced_at))
}

report_replica() {
  local position linked silent confirmed now start
  report_stamps
  report_services
  { read -r -n 200 start <"$folder/record/record"; } 2>/dev/null
  [[ ! $start =~ \"counter\":([0-9]+) ]] || echo "rayherd:record ${BASH_REMATCH[1]}"
  for start in "$folder"/record/*; do echo "rayherd:record_file ${start##*/}"; done
  if cd "$folder/services" 2>/dev/null; then
    read_term
    printf 'rayherd:%s %s\n' term "$encoded" fenced_for "$fenced_for"
  fi
  if enter_services && [[ $tools ]]; then
    echo "rayherd:address $address"
    ! is_running_from keeper || ! read_store || echo "rayherd:store $position $silent ${linked:-no}"
    { read -r confirmed <confirmed; } 2>/dev/null
    printf -v now '%(%s)T' -1
    [[ $role != head ]] || ((fenced_for > number || now - confirmed > 3)) || echo "rayherd:confirmed yes"
  fi
  echo "rayherd:end yes"
}

# fence_member OLD_NUMBER NEW_NUMBER HOLDER
fence_member() {
  local now
  enter_services && start_keeper && await_store && lock_term && read_term || return
  printf -v now '%(%s)T' -1
  # A controller that has just fenced it gets time to finish.
  if ((number > $1 || fenced_for >= $2)) ||
    { ((fenced_for > number && fenced_at <= now && now < fenced_at + timeout + 20)) && [[ $fenced_by != "$3" ]]; }; then
    echo "rayherd:refused yes" && return
  fi
  fenced_for=$2 fenced_by=$3 fenced_at=$now
  write_term || return
  if [[ $role == head ]]; then
    kill_head || return
    write_heartbeat "$(ask_store <<<'INFO replication' | grep -c '^slave[0-9]')" 2000
  fi
  apply_term && report_replica
}

# follow_term NUMBER ROLE HEAD_ADDRESS ACKNOWLEDGEMENTS ENCODED
follow_term() {
  local was
  enter_services && lock_term && read_term && ((fenced_for <= $1)) || return
  [[ $2 != head ]] || ((fenced_for == $1)) || return
  if ((number < $1)); then
    was=$role number=$1 fenced_for=$1 role=$2 head_address=$3 acknowledgements=$4 encoded=$5
    printf -v fenced_at '%(%s)T' -1
    # `down` stops the head in its own time.
    [[ $was != head || $role == down ]] || kill_head || return
    rm -f confirmed
    write_term || return
  fi
  exec 8>&-
  [[ $role == down ]] || { start_keeper && await_store && lock_term && read_term && apply_term; } || return
  echo "rayherd:followed yes"
}

await_store() {
  local tenths position linked silent
  for ((tenths = 0; tenths < 100; tenths++)); do
    read_store && return
    sleep 0.1
  done
  return 1
}
