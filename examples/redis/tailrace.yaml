source: ${SOURCE_URL}
sinks:
  cache:
    python: redis_cache:Cache
    options:
      url: ${REDIS_URL}
