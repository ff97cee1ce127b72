# shellcheck shell=bash disable=SC2154

# A head that was started in the background has yet to open its port.
check_route_to_head() {
  local deadline=$((SECONDS + join_timeout)) began
  local trouble="cannot connect to the head (worker -> head, TCP $address:$port)"
  until began=$SECONDS && port_is_open "$address" "$port"; do
    ((SECONDS - began < 3)) || fail "$trouble. Is a firewall in the way?"
    ((SECONDS < deadline)) || fail "$trouble. Nothing listens there, or a firewall refuses it"
    sleep 0.2
  done
}
