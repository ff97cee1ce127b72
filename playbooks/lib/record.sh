# shellcheck shell=bash disable=SC2154
# What the head keeps for its controllers: their lease, and the cluster's record.

# Set `holder` to the controller that has the lease, if any. Others wait until this script ends.
lock_lease() {
  local until
  mkdir -p "$cluster_folder" && exec 9>>"$cluster_folder/lease" && flock -w 5 9 || return
  read -r until holder <"$cluster_folder/lease"
  [[ $until =~ ^[0-9]+$ ]] && ((until > $(date +%s))) || holder=''
}

# Let one controller at a time change the cluster: take_lease HOLDER SECONDS FORCE.
take_lease() {
  local holder
  lock_lease || return
  if [[ $holder && $holder != "$1" && ! $3 ]]; then
    echo "rayherd:holder $holder"
  else
    echo "$(($(date +%s) + $2)) $1" >"$cluster_folder/lease"
  fi
}

report_record() {
  local text=''
  [[ ! -e $folder/record/$1 ]] || text=$(base64 -w0 <"$folder/record/$1") || return
  echo "rayherd:record =$text"
}

# write_record NEWEST HOLDER [NAME TEXT]... A file without a text stays, and any other goes.
# The lease of the controller on the head holds up no other.
write_record() {
  local holder counter file names=' '
  lock_lease || fail "the lease cannot be locked"
  umask 077 && mkdir -p "$folder/record" && cd "$folder/record" || fail "cannot write to $folder"
  [[ $(cat record 2>/dev/null) =~ ^\{[^{]*\"counter\":([0-9]+).*\}$ ]] && counter=${BASH_REMATCH[1]}
  if ((${counter:-0} > $1)) || [[ $2 && $holder && $holder != "$2" && $holder != head:* ]]; then
    echo "rayherd:written no" && return
  fi
  shift 2
  while (($#)); do
    # A write that is cut off, even by a loss of power, leaves the last file whole.
    [[ ! $2 ]] || { printf %s "$2" >.new && sync .new && mv -f .new "$1"; } || fail "its disk is full"
    names+="$1 " && shift 2
  done
  for file in *; do [[ $names == *" $file "* ]] || rm -f -- "$file"; done
  echo "rayherd:written yes"
}
