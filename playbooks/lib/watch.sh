# shellcheck shell=bash disable=SC2154
# For `rayherd run`, which learns of a raylet's exit this way long before Ray lists it dead.

is_running() {
  local stat
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat##*) } != Z* ]]
}

# Wait until the raylet with the Ray node id $1, or a GCS on this host, has exited. It also finds
# those that run in a container or under sudo. Descriptor 7 closes when the controller has gone.
wait_for_exit() {
  local pid value found gcs raylet=''
  find_members all raylet
  for pid in "${found[@]%% *}"; do
    find_entry "$pid/cmdline" --node_id= && [[ $value == "$1" ]] && raylet=$pid
  done
  [[ $raylet ]] || return
  find_members all gcs_server
  while is_running "$raylet"; do
    for gcs in "${found[@]%% *}"; do is_running "$gcs" || return; done
    read -r -t 0.2 -u 7 _
    (($? > 128)) || return
  done
  echo "rayherd:exited yes"
}
