# For the compose profile "monitoring".
apiVersion: 1
providers:
  - name: partwise
    type: file
    options: {path: /etc/grafana/dashboards}
