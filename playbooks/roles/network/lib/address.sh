# shellcheck shell=bash disable=SC2154

# Print "INTERFACE ADDRESS" for each address that these selectors of `ip address` pick.
list_addresses() {
  local interface address flags _
  PATH=$PATH:/usr/sbin:/sbin ip -o address show up "$@" 2>/dev/null |
    while read -r _ interface _ address flags; do
      # IPv6's temporary addresses come and go.
      [[ $flags =~ temporary|deprecated|dadfailed ]] || echo "$interface ${address%/*}"
    done
}

# Set `interface` and `address` to this host's on $network, a subnet or an interface's name.
find_network_address() {
  local selectors=(dev "$network" scope global)
  [[ $network != */* ]] || selectors=(to "$network")
  read -r interface address < <(list_addresses "${selectors[@]}")
}

report_network() {
  local interface address
  ! find_network_address || echo "rayherd:ray_address $address"
}

choose_address() {
  local interface address has
  if ! find_network_address; then
    [[ $(PATH=$PATH:/usr/sbin:/sbin type -P ip) ]] || fail "\`network\` needs \`ip\`, which is missing. Install iproute2"
    has=$(list_addresses scope global | paste -sd, | sed 's/,/, /g')
    fail "it has no address on the network $network. It has: ${has:-none}. Give it one, or set another \`network\` for its node type"
  fi
  printf 'rayherd:%s %s\n' interface "$interface" address "$address"
  echo "  Ray will use $address on $interface."
}
