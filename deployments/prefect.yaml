# One host's deployments, for a stock Prefect worker. `gemba worker` applies this file. By hand:
#
#   export GEMBA_HOST__NAME=alpha GEMBA_PREFECT__WORK_POOL=gemba
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool gemba --work-queue alpha
#
# Schedules and triggers belong to the host's service, so none is repeated here.
name: gemba

# The flows come from the package that is installed on the host.
pull: []

definitions:
  host: &host
    name: "{{ $GEMBA_HOST__NAME }}-worker"
    # A run with this tag refuses to work on any other host.
    tags: ["gemba-host:{{ $GEMBA_HOST__NAME }}"]
    work_pool:
      name: "{{ $GEMBA_PREFECT__WORK_POOL }}"
      work_queue_name: "{{ $GEMBA_HOST__NAME }}"

deployments:
  - {<<: *host, entrypoint: gemba_flows.hosted_dispatch.hosted_dispatch}
  - {<<: *host, entrypoint: gemba_flows.plan.plan}
  - {<<: *host, entrypoint: gemba_flows.dispatch.dispatch}
  - {<<: *host, entrypoint: gemba_flows.cascade.cascade}
  - {<<: *host, entrypoint: gemba_flows.on_bead_ready.on_bead_ready}
  - {<<: *host, entrypoint: gemba_flows.keep.keep}
  - {<<: *host, entrypoint: gemba_flows.checkpoint.checkpoint}
  - {<<: *host, entrypoint: gemba_flows.rollback.rollback}
  - {<<: *host, entrypoint: gemba_flows.merge.merge}
  - {<<: *host, entrypoint: gemba_flows.nightly.nightly}
  - {<<: *host, entrypoint: gemba_flows.readiness.readiness}
  - {<<: *host, entrypoint: gemba_flows.publish.publish}
  - {<<: *host, entrypoint: gemba_flows.follow_pull_request.follow_pull_request}
  - {<<: *host, entrypoint: gemba_flows.report.report}
  - {<<: *host, entrypoint: gemba_flows.notify.notify}
  - {<<: *host, entrypoint: gemba_flows.respond.respond}
