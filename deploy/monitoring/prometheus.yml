# For a broker and an agent on this machine. The alerts and the dashboard know the jobs by how their names begin.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # All replicas of one installation are one job.
  - job_name: spanlease-broker
    static_configs:
      - targets: ["127.0.0.1:7444"]
  - job_name: spanlease-agent
    static_configs:
      - targets: ["127.0.0.1:7445"]
