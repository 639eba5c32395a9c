global:
  # A run lasts about a minute, and its metrics are updated once per second.
  scrape_interval: 1s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gsi-harness
    file_sd_configs:
      - files: [targets.yml]
