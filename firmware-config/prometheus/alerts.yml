groups:
  - name: vitag
    rules:
      - alert: VitagDown
        expr: up{job="vitag"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer. Check its power and its network."}

      - alert: VitagNotReady
        expr: vitag_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot warn: its core or its broker is down. Run vitag doctor."}

      # An empty street still gives frames.
      - alert: VitagNoFrames
        expr: vitag_frame_age_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot warn: it gets no frames. Check its camera."}

      - alert: VitagAlertsLost
        expr: increase(vitag_alerts_total{outcome=~"no_subscriber|denied|expired|overflow"}[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} lost alerts: {{ $labels.outcome }}. Check its broker and the app."}

      # A knocked pole or a replaced AP shows here, as the part `matching`.
      - alert: VitagDegraded
        expr: vitag_degraded == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is degraded: {{ $labels.part }}. vitag fleet gives the reason."}

      - alert: VitagRestarting
        expr: changes(process_start_time_seconds{job="vitag"}[30m]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps restarting. Read its journal."}

      - alert: VitagNoRanges
        expr: >
          rate(vitag_messages_received_total{kind="ftm"}[15m]) == 0
          and ignoring(kind) avg_over_time(vitag_phones[15m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has phones but no ranges. Check its AP and its FTM bridge."}

      # Against the pole's own last day, as the share of phones that are in view differs from site to site.
      - alert: VitagMatchRateFalling
        expr: >
          avg_over_time(vitag_matches[1h]) / avg_over_time(vitag_phones[1h])
          < 0.5 * avg_over_time(vitag_matches[1d] offset 1h) / avg_over_time(vitag_phones[1d] offset 1h)
          and avg_over_time(vitag_phones[1h]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} matches under half as many phones as usual. Check its view."}

      - alert: VitagFramesSlow
        expr: histogram_quantile(0.99, rate(vitag_frame_latency_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes over 250 ms for a frame. Check its heat and its GPU."}

      - alert: VitagAlertsSlow
        expr: histogram_quantile(0.9, rate(vitag_alert_ack_latency_seconds_bucket[15m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes over 250 ms to hand an alert over. Check its broker."}

      - alert: VitagDroppingMessages
        expr: rate(vitag_messages_dropped_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps dropping messages: {{ $labels.reason }}."}

  # These need Prometheus's node exporter on each pole, scraped as the job `vitag-node`.
  - name: vitag-node
    rules:
      - alert: VitagClockUnsynchronised
        expr: node_timex_sync_status{job="vitag-node"} == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has no time source. Check chrony."}

      - alert: VitagHot
        expr: max by (instance) (node_thermal_zone_temp{job="vitag-node"}) > 90
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is above 90 °C. Check its fan and its shade."}

      - alert: VitagDiskFull
        expr: node_filesystem_avail_bytes{job="vitag-node", mountpoint="/"} < 500e6
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has under 500 MB free."}

  # This needs Prometheus's blackbox exporter, probing each pole's port 8883 with TLS as the job `vitag-tls`.
  - name: vitag-tls
    rules:
      - alert: VitagCertificateExpiring
        expr: probe_ssl_earliest_cert_expiry{job="vitag-tls"} - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within 30 days. Renew it."}
