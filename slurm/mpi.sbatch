{% extends "common.sbatch" %}
{% block start %}
# Without --kill-on-bad-exit, one dead rank can hang the others.
# Without --export, a site's --export=NONE would keep this script's settings from them.
srun --export=ALL --mpi={{ site.mpi | shell }} --kill-on-bad-exit --cpus-per-task={{ site.cpus_per_task }} "${resume[@]}" --executor mpi &
{% endblock %}
