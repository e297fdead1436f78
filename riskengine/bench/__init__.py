"""Speed measurements, and the baselines they are compared with."""
