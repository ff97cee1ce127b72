# The end of the script with which a machine starts Ray itself. join.py puts `token`, `prelude` and
# `commands` before it. None of them is exported or becomes an argument, since they hold secrets.
# shellcheck shell=bash disable=SC2154,SC2016

: "${RAY_CLOUD_INSTANCE_ID:?must be set to the id of this instance}"

folder=~/.rayherd/$cluster/$RAY_CLOUD_INSTANCE_ID
(umask 077 && mkdir -p "$folder/env.d") || exit
trap 'rm -rf "$folder"' EXIT
trap 'exit 143' TERM
if [[ $token ]]; then
  (umask 077 && printf %s "$token" >"$folder/token") || exit
  printf 'unset RAY_AUTH_TOKEN; export RAY_AUTH_MODE=${RAY_AUTH_MODE:-token} RAY_AUTH_TOKEN_PATH=%q\n' \
    "$folder/token" >"$folder/env.d/auth.sh"
fi
eval "$installers_prelude"
prelude=$(cat "$folder"/env.d/*.sh 2>/dev/null)$'\n'$prelude

# `ray stop` would end the user's other Ray nodes on a shared machine, and a new machine has none
# to stop. Under extdebug, bash skips a command for which the DEBUG trap fails.
skip_ray_stop='ray_stop="(^|[ /])ray +stop( |$)"
shopt -s extdebug
trap "[[ ! \$BASH_COMMAND =~ \$ray_stop ]]" DEBUG'

for number in "${!commands[@]}"; do
  # As over SSH, each command has a login, interactive shell of its own.
  bash --login -i -c '
    source ~/.bashrc 2>/dev/null
    export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore
    IFS= read -r -d "" rayherd_text <&8; exec 8<&-
    (eval "$rayherd_text")' \
    8<<<"$prelude"$'\n'"$skip_ray_stop"$'\n'"${commands[number]}" </dev/null || {
    echo "rayherd: command $((number + 1)) of ${#commands[@]} exited with $?" >&2
    exit 1
  }
done

# Ray was started in a way that does not block, and a batch job would end with this script.
sleep infinity
