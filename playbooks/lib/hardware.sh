# shellcheck shell=bash
# A host's CPUs, memory and GPUs, read where Ray reads them. The controller does the sums.

report_size() {
  local name amount _
  echo "rayherd:cpus $(getconf _NPROCESSORS_ONLN 2>/dev/null || nproc --all)"
  while read -r name amount _; do
    [[ $name == MemAvailable: ]] && echo "rayherd:memory_kb $amount" && break
  done </proc/meminfo
  report_cgroup 2>/dev/null
  report_gpus 2>/dev/null
}

# The limits of a host that is itself a container. The first form of each is cgroup v1's.
report_cgroup() {
  local root=/sys/fs/cgroup quota period cpuset
  if read -r quota <$root/cpu/cpu.cfs_quota_us && read -r period <$root/cpu/cpu.cfs_period_us ||
    read -r quota period <$root/cpu.max; then
    echo "rayherd:cpu_quota $quota $period"
  fi
  read -r cpuset <$root/cpuset/cpuset.cpus && echo "rayherd:cpuset $cpuset"
  report_cgroup_memory $root/memory/memory.{limit_in_bytes,usage_in_bytes,stat} total_ ||
    report_cgroup_memory $root/memory.{max,current,stat} ''
}

# report_cgroup_memory LIMIT_FILE USAGE_FILE STAT_FILE STAT_PREFIX
report_cgroup_memory() {
  local limit charged name amount file_cache=0
  read -r limit <"$1" && read -r charged <"$2" || return
  while read -r name amount; do
    [[ $name == "$4"active_file || $name == "$4"inactive_file ]] && ((file_cache += amount))
  done <"$3"
  echo "rayherd:cgroup_memory $limit $charged $file_cache"
}

report_gpus() {
  local name file
  if command -v nvidia-smi >/dev/null; then
    timeout 10 nvidia-smi --query-gpu=name --format=csv,noheader |
      while read -r name; do [[ $name == *fail* || $name == No\ * ]] || echo "rayherd:gpu $name"; done
  fi
  # Ray asks ROCm, so without that it does not count a Radeon that only drives a screen.
  if [[ -d /opt/rocm ]] || command -v amd-smi rocm-smi >/dev/null; then
    for file in /sys/bus/pci/drivers/amdgpu/*/device; do
      read -r name <"$file" && echo "rayherd:amd_gpu $name"
    done
  fi
}
