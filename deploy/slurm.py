"""Run a bnp-dask command with its Dask workers as Slurm jobs. Set the resources below, then:

python deploy/slurm.py fit patterns counts.csv --out run
"""

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

from bnp_dask.cli import main
from bnp_dask.machine import MALLOC

JOBS, CORES = 4, 8


def make_cluster() -> SLURMCluster:
    return SLURMCluster(
        cores=CORES,
        processes=CORES,
        memory="32GB",
        walltime="02:00:00",
        # Other users share the network. This makes certificates for one run, in a folder that all nodes see.
        security=True,
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:8787"},
        job_script_prologue=[f"export {name}={size}" for name, size in MALLOC.items()],
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
    )


if __name__ == "__main__":
    with make_cluster() as cluster, Client(cluster) as client:
        cluster.scale(jobs=JOBS)
        client.wait_for_workers(JOBS * CORES)  # A fit shares out its shards once, among the workers that are there.
        main()
