"""Build and serve Prometheus metrics, and launch Prometheus and Grafana."""
