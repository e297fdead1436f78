{% extends "common.sbatch" %}
{% block start %}
private=$(mktemp -d "$out/slurm/dask.XXXXXX") || exit 1
trap 'rm -rf "$private"' EXIT
export DASK_CONFIG={{ dask_config | shell }}
{% if site.tls %}
"$python" -m riskengine.executors.credentials "$private/tls.pem" || exit 1
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
for setting in CA_FILE SCHEDULER__CERT WORKER__CERT CLIENT__CERT; do
  export "DASK_DISTRIBUTED__COMM__TLS__$setting=$private/tls.pem"
done
{% endif %}
cluster=(--scheduler-file "$private/scheduler.json" --protocol {{ "tls" if site.tls else "tcp" }})
{% if site.interface %}
cluster+=(--interface {{ site.interface | shell }})
{% endif %}

echo "The dashboard is on $(hostname), at" {{ dashboard | shell }}
"$python" -m dask scheduler "${cluster[@]}" --port 0 --dashboard-address {{ dashboard | shell }}{% if not site.interface %} --host "$(hostname)"{% endif %} &
scheduler=$!
until [[ -s $private/scheduler.json ]]; do
  kill -0 "$scheduler" || exit 1
  sleep 0.2
done

worker=("${cluster[@]}" --dashboard-address 127.0.0.1:0 --memory-limit 0 --death-timeout {{ start_seconds }})
# A site's defaults must neither keep this script's settings from the workers, nor end them all
# when one node's fail.
srun --export=ALL --kill-on-bad-exit=0 --wait=0 --mpi=none --ntasks={{ site.nodes }} --ntasks-per-node=1 --cpus-per-task={{ site.tasks_per_node * site.cpus_per_task }} \
{% if site.gpus_per_node %}
  "$python" -m dask cuda worker "${worker[@]}" --nthreads {{ slots.gpu }} &
{% else %}
  "$python" -m dask worker "${worker[@]}" --nthreads {{ slots.cpu }} --nworkers {{ site.tasks_per_node }} &
{% endif %}
workers=$!
"${resume[@]}" --scheduler "$private/scheduler.json" --workers {{ site.workers }} &
{% endblock %}
{% block stop %}
kill "$workers" "$scheduler" 2>/dev/null
wait
rm -rf "$private"
{% endblock %}
