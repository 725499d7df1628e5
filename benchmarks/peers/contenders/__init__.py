"""One module of workloads for each contender.

A workload takes a `Job`, sets itself up untimed, and returns `run(meter)`, which is timed and shows
the meter all that it reads. `run` may return a function of the meter, which is called untimed to
show what was written.
"""
