# For /etc/grafana/provisioning/datasources, if Grafana has no data source yet for the Prometheus
# that scrapes the gateways. Set WEFT_PROMETHEUS_URL in Grafana's environment.
apiVersion: 1
datasources:
  - name: Weft
    uid: weft-prometheus
    type: prometheus
    access: proxy
    url: ${WEFT_PROMETHEUS_URL}
    jsonData:
      # Prometheus's scrape interval. Grafana derives the window of every rate from it.
      timeInterval: 30s
