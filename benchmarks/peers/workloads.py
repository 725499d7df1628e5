"""The parts of workloads that need no TensorFlow and that several contenders share."""

import subprocess
import sys
import tempfile

from benchmarks.peers import inputs


def read_cohorts(job, feed):
    """Returns a run that reads ten rounds of up to 50 clients."""
    rounds = job.sample(10, 50)
    return lambda meter: meter.read(pair for cohort in feed(rounds) for pair in cohort)


def read_cold(job, path, open_feed):
    """Returns a run that empties the page cache of `path`, opens it and reads one cohort."""
    rounds = job.sample(1, 50)

    def run(meter):
        inputs.evict(path)
        meter.start()
        meter.read(pair for cohort in open_feed(path)(rounds) for pair in cohort)

    return run


def write_anew(job, write, read):
    """Returns a run of `write(path)`. `read(path)` yields `(client, arrays)`, for the check."""

    def run(meter):
        folder = tempfile.TemporaryDirectory(dir=job.folder)
        write(f"{folder.name}/written")
        meter.units = len(job.ids)

        def show(meter):
            with folder:
                for client, arrays in read(f"{folder.name}/written"):
                    meter.see(arrays, client)

        return show

    return run


def importing(statement):
    """Returns a workload that runs the statement in a new interpreter."""

    def run(meter):
        subprocess.run([sys.executable, "-c", statement], check=True)

    return lambda job: run
