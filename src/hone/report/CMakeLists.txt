# One HTML page from the logs of runs.
