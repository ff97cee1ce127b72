# shellcheck shell=bash disable=SC2154
# A host's addresses, and the ports that it can reach.

report_addresses() {
  local address _
  if [[ $internal_name =~ ^[0-9.]+$ || $internal_name == *:* ]]; then
    echo "rayherd:address $internal_name"
  elif [[ $internal_name ]]; then
    read -r address _ < <(timeout 3 getent ahostsv4 "$internal_name")
    echo "rayherd:address $address"
  fi
  read -r _ _ address _ <<<"${SSH_CONNECTION:-}"
  # shellcheck disable=SC2046
  printf 'rayherd:address %s\n' "$address" $(exec hostname -I 2>/dev/null)
  # Without a default route, Ray takes its own address from the host name.
  if [[ $is_head ]] && ! grep -qsE '^\S+\s00000000\s' /proc/net/route; then
    read -r address _ < <(timeout 3 getent ahostsv4 "$HOSTNAME")
    [[ $address && $address != 127.* ]] || echo "rayherd:nameless yes"
  fi
}

# port_is_open ADDRESS PORT
port_is_open() {
  local answer
  read -r -t 3 answer < <(exec 2>/dev/null 9>&- && : <"/dev/tcp/$1/$2" && echo yes)
  (($? <= 128)) || kill -KILL $! 2>/dev/null
  [[ $answer ]]
}

# Print those "address port" pairs that take no connection.
report_closed_ports() {
  while (($#)); do
    { port_is_open "$1" "$2" || echo "rayherd:closed $1 $2"; } &
    shift 2
  done
  wait
}

# The far end of each connection to the port $1, as /proc/net/tcp writes it.
report_connections() {
  local port
  printf -v port %04X "$1"
  grep -hs ":$port [0-9A-F:]* 01 " /proc/net/tcp{,6} | sed -E 's/^ *\S+ +\S+ +([0-9A-F]+).*/rayherd:peer \1/' | sort -u
  echo "rayherd:client ${SSH_CONNECTION%% *}"
  echo "rayherd:end yes"
}
