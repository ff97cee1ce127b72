# shellcheck shell=bash disable=SC2154

prepare_head() {
  local version deadline=$((SECONDS + join_timeout)) stored_by
  find_ray_version
  [[ ! $version ]] || printf '%s\n' "$oldest_ray" "$version" | sort -VC ||
    fail "standby_heads needs Ray $oldest_ray or later; this is $version"
  enter_services && start_keeper || fail "it has no replicated store. \`rayherd up\` installs it"
  until confirm_head && read_term && [[ $role == head ]]; do
    read_term
    [[ $role == head ]] && ((fenced_for == number)) || fail "it is not the head of the latest term, so it stays down"
    ((SECONDS < deadline)) || fail "too few standbys replicate its store (TCP $port), so it stays down: another head could be started unseen"
    sleep 0.2
  done
  # Ray does not promise to read what another version has stored. Only the store knows which did.
  rm -f ../gcs/ray
  stored_by=$(ask_store <<<'GET rayherd:ray')
  if [[ $version && $stored_by && $version != "$stored_by" ]]; then
    ask_store <<<'KEYS RAY*' | sed -n 's/^RAY.*/DEL "&"/p' | ask_store >/dev/null
  fi
  # The copy may lack the last jobs, and a driver that gets one of their ids never runs a task.
  ask_store <<<"SET rayherd:ray \"${version:-$stored_by}\""$'\n'"INCRBY RAY$namespace@JobCounter 100" >/dev/null
  changed
}
