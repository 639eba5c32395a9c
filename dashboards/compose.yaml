# For Docker Desktop:  docker compose up
# With Docker Engine on Linux, use compose.linux.yaml.
#
# Docker Desktop passes connections to host.docker.internal on to the host's loopback, where the harness listens.
name: gsi-harness

services:
  prometheus:
    image: prom/prometheus:v3.13.5
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./prometheus/targets.desktop.yml:/etc/prometheus/targets.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.4.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GSI_PROMETHEUS_URL: http://prometheus:9090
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
