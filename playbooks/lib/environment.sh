# shellcheck shell=bash disable=SC2154
# What is done in the shell of an operator's command, before the command itself.

# activate CONDA_ENV VENV. Either may be empty, and a path may start with ~/.
activate() {
  local base
  if [[ $1 && $(type -t conda) != function ]]; then
    for base in "$(conda info --base 2>/dev/null)" ~/{mini,ana}conda3 ~/miniforge3 /opt/conda; do
      # shellcheck disable=SC1091
      [[ -f $base/etc/profile.d/conda.sh ]] && . "$base/etc/profile.d/conda.sh" && break
    done
  fi
  [[ ! $1 ]] || conda activate "${1/#\~\//"$HOME"/}" || return
  # shellcheck disable=SC1091
  [[ ! $2 ]] || . "${2/#\~\//"$HOME"/}/bin/activate"
}

# `ray stop` ends every process of the user's that looks like Ray, whoever owns it. rayherd ends
# just this node's instead. Under extdebug, bash skips a command for which the DEBUG trap fails.
skip_ray_stop() {
  local wrapper='\w+=\S*|env|command|exec|nohup|timeout|[0-9.]+[smh]?|-\S+|uv run|conda run( -[np] \S+)?'
  local program='["'\'']?((\S*/)?ray|\$\{?RAY\w*\}?)["'\'']?'
  rayherd_ray_stop="^(($wrapper) )*$program( -\S+)* stop( |\$)"
  shopt -s extdebug
  trap '[[ $BASH_COMMAND != *\ stop* || ! $BASH_COMMAND =~ $rayherd_ray_stop ]]' DEBUG
}

# That trap does not reach into `bash -c`, and would leave the `yes` of `yes | ray stop` blocked.
skip_ray_stop_by_name() {
  # shellcheck disable=SC2317
  ray() { [ "${1-}" = stop ] || command ray "$@"; }
  export -f ray
}

# A tmux server that already runs gives a new session its own environment, not the caller's.
pass_environment_to_tmux() {
  local name missing='' listed
  listed=$(tmux show-options -gv update-environment 2>/dev/null) || return 0
  for name in PATH $(compgen -e -X '!RAY*') "$@"; do
    [[ $'\n'$listed$'\n' == *$'\n'$name$'\n'* ]] || missing+=" $name"
  done
  [[ ! $missing ]] || tmux set-option -ga update-environment "$missing"
}

# Append to `text` a call of a function of this file, with the function: that shell has none.
add_call() {
  local call
  printf -v call '%q ' "$@"
  text+="$(declare -f "$1")"$'\n'$call
}

# Append to `text` the files in the node's folder that match $1, but for those in `ignore`.
add_files() {
  local file
  # Under `become`, their ~ is still the login user's.
  [[ ! $become ]] || printf -v text '%srayherd_home=$HOME HOME=%q\n' "$text" "$home"
  for file in "$folder"/$1; do
    [[ ! -f $file || " ${ignore[*]} " == *" ${file#"$folder"/} "* ]] || text+=$(<"$file")$'\n'
  done
  [[ ! $become ]] || text+=$'HOME=$rayherd_home\n'
}

# Set `text` to all that the shell of the command $1 is to run.
wrap_command() {
  local quoted piped_into='(^|[^|])\|[^;&|]*\sstop\b'
  text=''
  if [[ ! $on_host ]]; then
    if [[ $conda_env$venv ]]; then
      add_call activate "$conda_env" "$venv"
      # Setup commands may be what creates the environment, so only a start insists on it.
      if [[ $starts_ray ]]; then text+=$'|| exit\n'; else text+=$'2>/dev/null\n'; fi
    fi
    add_files 'env.d/*.sh'
  fi
  text+=$exports$'\n'
  [[ ! $env_file ]] || { text+=$'set -a\n' && add_files "$env_file" && text+=$'set +a\n'; }
  [[ ! $starts_ray ]] || add_start_lines "$1"
  text+=$task_exports$'\n'
  if [[ $1 =~ $piped_into || $1 =~ bash\ .*ray\ +stop ]]; then
    add_call skip_ray_stop_by_name && text+=$'\n'
  fi
  if [[ ${1,,} =~ ray.*[[:space:]]stop && ! $1 =~ $piped_into ]]; then
    add_call skip_ray_stop && text+=$'\n'
  fi
  # The login's aliases and functions are for the operator's commands, and not for rayherd's.
  if [[ $is_ours ]]; then text+=$'unset -f $(compgen -A function)\n'; else text+=$'shopt -s expand_aliases\n'; fi
  printf -v quoted %q "$1"
  text+="eval -- $quoted"
}

add_start_lines() {
  local before_a_port='RAY_HEAD_IP[}"]*:[0-9$]'
  add_files 'start.d/*.sh'
  # There, an IPv6 address needs brackets.
  [[ $head != *:* || ! $1 =~ $before_a_port ]] || text+=$'RAY_HEAD_IP=[$RAY_HEAD_IP]\n'
  [[ $1 != *tmux* ]] || { text+=$task_exports$'\n' && add_call pass_environment_to_tmux "${exported_names[@]}"; }
  text+=$'\n'
}
