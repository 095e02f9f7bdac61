# For /etc/grafana/provisioning/dashboards. Put the files of dashboards/grafana at `path`.
apiVersion: 1
providers:
  - name: weft
    folder: Weft
    type: file
    # The files are generated, so an edit in Grafana would be lost at the next release.
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards/weft
