# For the compose profile "monitoring".
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: partwise
    static_configs:
      - targets: ["partwise:9464"]
