# shellcheck shell=bash disable=SC2154
# A stamp is the hash of a phase's inputs, written once that phase has succeeded on this host.
# A reboot voids all stamps.

# Set `boot`. Process 1's start time tells a container's lives apart, as its boot id does not.
find_boot() {
  local stat
  read -r boot </proc/sys/kernel/random/boot_id
  { read -r stat </proc/1/stat; } 2>/dev/null
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  boot+=.${20:-}
}

# Set `hash` to the stamp named $1.
read_stamp() {
  local boot stamped format renamed
  find_boot
  if ! { read -r stamped hash format <"$folder/stamp.$1"; } 2>/dev/null || [[ $stamped != "$boot" ]]; then
    hash='' && return
  fi
  hash=${hash#-}
  # Stamps of format 1 name no format, and gave the operator's tasks other hashes: NAME:OLD=NEW.
  [[ $format ]] || for renamed in "${renamed_stamps[@]}"; do
    [[ $renamed != "$1:$hash="* ]] || { hash=${renamed#*=} && break; }
  done
}

# write_stamp NAME HASH
write_stamp() {
  local boot
  find_boot
  echo "$boot ${2:--} $stamp_format" >"$folder/stamp.$1" || fail "cannot write to $folder. Is the disk full?"
}

remove_stamps() {
  local name
  for name; do [[ ! -e $folder/stamp.$name ]] || rm -f "$folder/stamp.$name"; done
}

# Stamp the named phases as done, with the hashes in the variables wanted_*.
record_phases() {
  local phase wanted hash
  for phase; do
    wanted=wanted_$phase
    write_stamp "$phase" "${!wanted}"
    if [[ $phase == setup ]]; then
      # Setup commands may read the mounts, so note which ones they saw.
      read_stamp mounts
      write_stamp setup_mounts "${wanted_setup_mounts:+$hash}"
    fi
  done
}

report_stamps() {
  local name hash format
  for name in mounts synced_files setup setup_mounts start; do
    read_stamp "$name"
    # What was copied outlasts a reboot, and has to go if the mounts have.
    [[ $name != mounts || $hash || ! -s $folder/copied ]] || hash=lost
    [[ $name != setup || ! $hash || ! $setup_is_lost ]] || hash=lost
    echo "rayherd:stamp_$name $hash"
    # Format 3 came with the defaults of rayherd 0.2. A reboot does not void that.
    { read -r _ _ format <"$folder/stamp.$name"; } 2>/dev/null || continue
    if [[ $format == 3 ]]; then echo "rayherd:old_defaults no"; else echo "rayherd:old_defaults yes"; fi
  done
}
