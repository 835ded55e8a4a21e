# For the fleet's Prometheus. A pole serves metrics on loopback only, until its config sets metrics.host.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: vitag
    file_sd_configs:
      - files: [poles.yml]
