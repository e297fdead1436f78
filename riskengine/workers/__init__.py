"""What runs on a worker: tasks, and their recovery from faults."""
