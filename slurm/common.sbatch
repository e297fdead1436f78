#!/bin/bash
#SBATCH --job-name=riskengine
#SBATCH --chdir={{ out | directive }}
#SBATCH --output=logs/slurm-%j.out
#SBATCH --open-mode=append
#SBATCH --nodes={{ site.nodes }}
#SBATCH --ntasks-per-node={{ site.tasks_per_node }}
#SBATCH --cpus-per-task={{ site.cpus_per_task }}
{% if site.gpus_per_node %}
#SBATCH --gres=gpu:{{ site.gpus_per_node }}
{% endif %}
#SBATCH --time={{ site.minutes }}
#SBATCH --signal=B:USR1@{{ site.signal_seconds }}
#SBATCH --requeue
{% for name, value in {"partition": site.partition, "account": site.account, "qos": site.qos, "constraint": site.constraint, "mem": site.memory}.items() if value %}
#SBATCH --{{ name }}={{ value | directive }}
{% endfor %}
{% for line in site.directives %}
#SBATCH {{ line }}
{% endfor %}

# Without a trap the time-limit signal would end this shell.
trap 'stopping=1; [[ -z $coordinator ]] || kill -USR1 "$coordinator"' USR1
stopping= coordinator=

{% for line in site.setup %}
{{ line }}
{% endfor %}
out={{ out | shell }}
python={{ site.python | shell }}
export RISKENGINE_CACHE={{ cache | shell }}
{% if site.cpu_level %}
export RISKENGINE_CPU_LEVEL={{ site.cpu_level }}
{% endif %}
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
{% if site.gpus_per_node %}
# CUDA is to number the cards as Slurm and NVML do. CuPy's accelerators take seconds to compile.
export CUDA_DEVICE_ORDER=PCI_BUS_ID CUPY_ACCELERATORS=${CUPY_ACCELERATORS-}
{% endif %}
export RISKENGINE_REFUSAL=$out/slurm/refused
rm -f "$RISKENGINE_REFUSAL"
resume=("$python" -m riskengine resume "$out" --from-snapshot --watchdog {{ job.watchdog }})

{% block start %}{% endblock %}
coordinator=$!
[[ -z $stopping ]] || kill -USR1 "$coordinator"

# A signal ends a wait early, so wait until the process has really gone.
until wait "$coordinator"; status=$?; ! kill -0 "$coordinator" 2>/dev/null; do :; done
{% block stop %}{% endblock %}

if [[ -e $out/summary.json ]]; then
  grep -q '^  "complete": true' "$out/summary.json" || exit 3
  grep -q '^  "breached": [1-9]' "$out/summary.json" && exit 5
  exit 0
fi
# Exit 2 is a refusal, which another try would only repeat. srun may give a killed rank's instead.
rm "$RISKENGINE_REFUSAL" 2>/dev/null && status=2
if ((status != 2 && ${SLURM_RESTART_COUNT:-0} < {{ site.max_restarts }})); then
  echo "Stopped with status $status; requeueing."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
