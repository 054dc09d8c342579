# A study's nightly run on a process work pool. See docs/deployment.md.
#   prefect work-pool create bnp-dask --type process
#   BNP_STUDY=/study/study.toml BNP_CRON="0 2 * * *" BNP_TIMEZONE=UTC prefect --no-prompt deploy --all
#   prefect worker start --pool bnp-dask
name: bnp-dask

# The flow is part of the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: nightly
    entrypoint: bnp_flows.flow.study_flow
    parameters:
      study_file: "{{ $BNP_STUDY }}"
    schedules:
      - cron: "{{ $BNP_CRON }}"
        timezone: "{{ $BNP_TIMEZONE }}"
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: bnp-dask
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
