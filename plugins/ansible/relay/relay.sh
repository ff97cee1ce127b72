# shellcheck shell=bash disable=SC2154
# One host's part in passing large files from host to host. rayherd runs this before the playbook.
#
# The hosts form a chain. Each unpacks a tar stream into a staging folder while it sends the same
# stream on to the next, over an sshd of its own that accepts only this job's key. The roles then
# take the files from that folder, and copy from the controller whatever is not there.
#
# The controller talks on descriptor 7. Once that closes, everything here ends and is removed.

# report_files FOLDER NAME...: the size and time of those that are there.
report_files() {
  local folder=$1 listing=''
  shift
  cd && cd -- "$folder" 2>/dev/null &&
    listing=$(printf '%s\0' "$@" | xargs -0 stat --printf '%s %.9Y %n\0' -- 2>/dev/null | base64 -w0)
  echo "rayherd:files =$listing"
}

# Needs `target`, `staging_name`, `kilobytes`, `address`, `key` and `public_key`.
relay() {
  find_staging_folder || return
  # Of the hosts that share a file system, only one can make it, and it receives for them all.
  if ! mkdir -m 700 "$staging" 2>/dev/null; then
    [[ ! -d $staging ]] || echo "rayherd:shared $staging/files"
    return
  fi
  trap clean_up EXIT
  trap exit HUP INT TERM PIPE
  work=$(mktemp -d -p /dev/shm) && mkfifo "$work"/{received,unpack,hash} && listen || return
  echo "rayherd:ready $port $work/received $(id -un) $staging/files"

  read -r -u 7 next_address next_port next_user || return
  receive &
  read -r -u 7 checksum || return
  echo "$checksum  -" >"$work/expected.new" && mv "$work/expected.new" "$work/expected"
  read -r -u 7 _
}

# Beside the target, so that rsync can link the files into place and need not copy them.
find_staging_folder() {
  local parent=$target free
  cd || return
  until [[ -d $parent ]]; do parent=$(dirname -- "$parent"); done
  staging=$(cd -- "$parent" && pwd -P)/$staging_name
  free=$(df -k --output=avail -- "$parent" | tail -n 1)
  ((free > kilobytes))
}

# Sets `port`. It lies among Ray's worker ports, which a firewall between nodes has to leave open.
listen() {
  local sshd
  sshd=$(PATH=$PATH:/usr/sbin command -v sshd) || return
  (umask 077 && printf %s "$key" >"$work/key")
  echo "restrict $public_key" >"$work/authorized_keys"
  echo "relay $public_key" >"$work/known_hosts"
  for port in $((19000 + RANDOM % 1000)) $((19000 + RANDOM % 1000)) $((19000 + RANDOM % 1000)); do
    # With --pdeathsig, the listener ends even if this shell is killed.
    setpriv --pdeathsig KILL "$sshd" -D -f /dev/null -p "$port" -h "$work/key" \
      -o "ListenAddress=$address" -o "PidFile=$work/sshd.pid" -o StrictModes=no \
      -o "AuthorizedKeysFile=$work/authorized_keys" -o AuthenticationMethods=publickey \
      -o ClientAliveInterval=5 -o "ForceCommand=cat >$work/received" >/dev/null 2>&1 7<&- &
    listener=$!
    while [[ ! -s $work/sshd.pid ]] && kill -0 "$listener" 2>/dev/null; do sleep 0.02; done
    [[ ! -s $work/sshd.pid ]] || return 0
  done
  return 1
}

receive() {
  local unpacking hashing passed_on=yes
  mkdir "$staging/partial"
  tar -x -C "$staging/partial" --no-same-owner --no-same-permissions <"$work/unpack" &
  unpacking=$!
  sha256sum <"$work/hash" >"$work/actual" &
  hashing=$!
  # With -p, a reader that fails does not stop the others.
  tee -p "$work/unpack" "$work/hash" <"$work/received" | pass_on || passed_on=no
  kill "$listener"
  wait "$hashing"
  until [[ -e $work/expected || ! -d $work ]]; do sleep 0.02; done
  if wait "$unpacking" && [[ $(<"$work/actual") == "$(<"$work/expected")" ]]; then
    mv "$staging/partial" "$staging/files"
    echo "rayherd:received yes $passed_on"
  else
    echo "rayherd:received no $passed_on"
  fi
}

pass_on() {
  [[ $next_address ]] || exec cat >/dev/null
  ssh -T -F /dev/null -i "$work/key" -p "$next_port" -l "$next_user" -o BatchMode=yes \
    -o IdentitiesOnly=yes -o IdentityAgent=none -o KexAlgorithms=curve25519-sha256 \
    -o HostKeyAlias=relay -o StrictHostKeyChecking=yes -o "UserKnownHostsFile=$work/known_hosts" \
    -o ConnectTimeout=10 -o ServerAliveInterval=5 -- "$next_address" >/dev/null
}

clean_up() {
  trap '' HUP INT TERM PIPE
  # sshd gave this script a process group of its own.
  kill -TERM 0
  # A sender that still waits for a reader gets one, and then a broken pipe.
  [[ ! -p $work/received ]] || : <>"$work/received"
  rm -rf "$staging" "$work"
}
