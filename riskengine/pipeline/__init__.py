"""Takes a job through its stages: validate, compile, plan, execute, reduce, report."""
