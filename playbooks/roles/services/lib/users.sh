# shellcheck shell=bash disable=SC2154
# Keys that the cluster adds to the login's authorized_keys. A user's key runs `serve_user`.

# set_authorized_keys KIND LINE...: make these the cluster's lines of that kind.
set_authorized_keys() (
  local file tag=" rayherd:${mark%/*}:$1" old new line
  shift
  (($#)) || grep -qsF -e "$tag" ~/.ssh/authorized_keys || return 0
  umask 077 && mkdir -p ~/.ssh "${folder%/*}" && exec 8>>~/.rayherd/keys.lock && flock -w 20 8 || return
  ((! $#)) || : >"${folder%/*}/has_keys"
  [[ -e ~/.ssh/authorized_keys ]] || : >~/.ssh/authorized_keys
  file=$(readlink -f ~/.ssh/authorized_keys) && old=$(<"$file") || return
  new=$([[ ! $old ]] || grep -avx -e ".*${tag//./\\.}" <<<"$old"; for line; do echo "$line$tag"; done)
  [[ $new != "$old" ]] || return 0
  changed
  cp -p "$file" "$file.rayherd" && printf '%s\n' "$new" >"$file.rayherd" && sync "$file.rayherd" &&
    mv -f "$file.rayherd" "$file"
)

# For services_users.
admit_users() {
  local user name id key lines=() ids='' list=${folder%/*}/users-$HOSTNAME old
  for user in "${users[@]}"; do
    name=${user%% *} key=${user#* }
    id=$(sha256sum <<<"$user") && id=$name.${id:0:12} && ids+=$id$'\n'
    # Hosts may share this folder, and only one that can run the head has its file.
    lines+=("restrict,command=\"exec sh -c 'exec bash .rayherd/${mark%/*}/connect-\$(uname -n) $id'\" $key")
  done
  old=$(cat "$list" 2>/dev/null)
  if [[ $ids ]]; then
    replace_file "$list" 600 "$ids"
    replace_file "${folder%/*}/connect-$HOSTNAME" 600 "$connect_text"
  else
    rm -f "$list" "${folder%/*}/connect-$HOSTNAME"
  fi
  set_authorized_keys user "${lines[@]}" || fail "cannot write ~/.ssh/authorized_keys"
  for id in $old; do
    [[ $'\n'$ids != *$'\n'$id$'\n'* ]] || continue
    end_marked "RAYHERD_USER=${mark%/*}/$id" 0
    grep -qsxF -e "${id%.*}" "$folder/removed_users" || echo "${id%.*}" >>"$folder/removed_users"
  done
}

# serve_user ID. sshd remembers a key for as long as its connection lasts, so the list is read too.
serve_user() {
  grep -qsxF -e "$1" "${folder%/*}/users-$HOSTNAME" || { echo "Permission denied: your key has been removed." >&2 && exit 1; }
  export RAYHERD_USER=${mark%/*}/$1
  case ${SSH_ORIGINAL_COMMAND:-} in
  describe) echo "rayherd:user ${1%.*}" && describe_cluster ;;
  packages) report_packages ;;
  dashboard) join_port "$dashboard_port" "$(print_head_ip)" ;;
  client) join_port "$client_port" "$(print_head_ip)" ;;
  hold) exec cat ;;
  *) echo 'This key gives no shell. Use `rayherd connect`.' >&2 && exit 1 ;;
  esac
}

# What a client needs. Whoever may submit a job could read all of it anyway.
describe_cluster() {
  local name
  for name in "${members[@]}"; do echo "rayherd:member $name"; done
  if cd "$folder/services" 2>/dev/null && read_term && [[ $role == standby ]]; then
    echo "rayherd:head $head_address" && return
  fi
  echo "rayherd:cluster ${mark%/*}"
  for name in token tls/{ca.crt,node.crt,node.key}; do
    [[ ! -s $folder/$name ]] || echo "rayherd:file ${name##*/} $(base64 -w0 <"$folder/$name")"
  done
}

report_packages() {
  local status trouble is_ours=yes
  try_command packages inside "$(declare -f print_packages); print_packages"
}

# No index has those that were installed from a file, but for Ray's own wheels.
print_packages() {
  python -c 'import importlib.metadata as m, platform
print("python==" + platform.python_version())
for d in m.distributions():
    if d.metadata["Name"] == "ray" or not d.read_text("direct_url.json"):
        print(d.metadata["Name"], d.version, sep="==")'
}

# join_port PORT ADDRESS: join standard input and output to that port, on loopback or else there.
join_port() {
  local reader
  { exec 3<>"/dev/tcp/127.0.0.1/$1" || exec 3<>"/dev/tcp/${2:-localhost}/$1"; } 2>/dev/null || exit
  echo "rayherd:connected yes"
  cat <&3 &
  reader=$!
  { cat >&3; kill "$reader"; } <&0 >/dev/null 2>&1 &
  wait "$reader"
}
