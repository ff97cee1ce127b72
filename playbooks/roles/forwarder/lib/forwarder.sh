# shellcheck shell=bash disable=SC2154

# move_forwarder TERM ADDRESS
move_forwarder() {
  local known=0 file
  cd "$folder/forwarder" 2>/dev/null && exec 8>>term.lock && flock -w 5 8 || return 0
  { read -r known <term; } 2>/dev/null
  ((known <= $1)) || return 0
  echo "$1" >term
  [[ $(<target) != "$2" ]] || return 0
  replace_file "$PWD/target" 600 "$2"
  # shellcheck disable=SC2013
  for file in $(grep -lzxsF "RAYHERD_FORWARDER=$mark" /proc/[0-9]*/environ); do
    kill -KILL "${file//[!0-9]/}"
  done
}
