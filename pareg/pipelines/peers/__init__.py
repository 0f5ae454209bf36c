"""Outside registration libraries behind plain functions, for the baselines of both jobs."""
