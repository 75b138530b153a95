global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

# Scrape each replica by its own address, never through a load balancer.
scrape_configs:
  - job_name: probe-monitor
    dns_sd_configs:
      - {names: [scorer], type: A, port: 9464}
  - job_name: probe-monitor-watch
    dns_sd_configs:
      - {names: [watch], type: A, port: 9465}
