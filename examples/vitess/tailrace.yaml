sources:
  shop:
    url: ${VITESS_URL}
    tables: ["order*"]
sinks:
  jobs:
    python: job_queue:Queue
    format: maxwell
    options:
      path: ${QUEUE_FILE}
