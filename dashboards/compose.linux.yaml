# For Docker Engine on Linux:  docker compose -f compose.linux.yaml up
#
# A container on a bridge network cannot reach the host's loopback, where the harness listens. So these share the
# host's network, and listen on its loopback themselves. This does not extend compose.yaml, because versions of
# Compose differ in how they remove inherited ports.
name: gsi-harness

services:
  prometheus:
    image: prom/prometheus:v3.13.5
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.4.1
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GSI_PROMETHEUS_URL: http://127.0.0.1:9090
      GSI_DASHBOARDS: /etc/grafana/dashboards
    volumes:
      - ./grafana:/etc/grafana:ro
    # /api/health passes without the Prometheus plugin; this sends a query through it.
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/datasources/uid/gsi-prometheus/health"]
      interval: 10s
      start_period: 2m

volumes:
  prometheus:
