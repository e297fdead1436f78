{% extends "common.sbatch" %}
{% block start %}
# Without --kill-on-bad-exit, one dead rank can hang the others.
srun --mpi={{ site.mpi | shell }} --kill-on-bad-exit --cpus-per-task={{ site.cpus_per_task }} "${resume[@]}" --executor mpi &
{% endblock %}
