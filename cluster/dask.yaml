# Dask settings for riskengine's own clusters. For yours, point DASK_CONFIG at this file.

# After repeated crashes, the default closes a nanny that is only restarting its worker.
distributed.deploy.lost-worker-timeout: 10 minutes
# Fail, rather than hang, when no worker is left.
distributed.scheduler.no-workers-timeout: 5 minutes
# Costs vary too much between shards for Dask to learn them, so it hands out one task at a time.
distributed.scheduler.worker-saturation: 1.0
