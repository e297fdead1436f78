# Dask settings for riskengine's own clusters. For yours, point DASK_CONFIG at this file.
distributed:
  deploy:
    # After repeated crashes, the default closes a nanny that is only restarting its worker.
    lost-worker-timeout: 10 minutes
  scheduler:
    # Fail, rather than hang, when no worker is left.
    no-workers-timeout: 5 minutes
    # Costs vary too much between shards for Dask to learn them, so it hands out one at a time.
    worker-saturation: 1.0
    # A fatal shard kills one worker and is then run apart; the rest of the deaths are bystanders'.
    allowed-failures: 10
