# For `promtool test rules`. In each test the pole `sick` must raise the alert, and the pole `well` must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: VitagDown
    interval: 1m
    input_series:
      - {series: 'up{job="vitag",instance="sick"}', values: 1x5 0x5}
      - {series: 'up{job="vitag",instance="well"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitagDown",instance="sick"}', value: 1}]

  - name: VitagNotReady
    interval: 1m
    input_series:
      - {series: 'vitag_ready{instance="sick"}', values: 1x5 0x5}
      - {series: 'vitag_ready{instance="well"}', values: 1x8 0x1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitagNotReady",instance="sick"}', value: 1}]

  - name: VitagNoFrames
    interval: 1m
    input_series:
      - {series: 'vitag_frame_age_seconds{instance="sick"}', values: 0x5 60+60x5}
      - {series: 'vitag_frame_age_seconds{instance="well"}', values: 0.1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitagNoFrames",instance="sick"}', value: 1}]

  - name: VitagAlertsLost
    interval: 1m
    input_series:
      - {series: 'vitag_alerts_total{outcome="expired",instance="sick"}', values: 0x5 1x5}
      - {series: 'vitag_alerts_total{outcome="expired",instance="well"}', values: 0x10}
      - {series: 'vitag_alerts_total{outcome="no_subscriber",instance="sick"}', values: 0x5 1x5}
      - {series: 'vitag_alerts_total{outcome="acknowledged",instance="well"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitagAlertsLost",instance="sick"}', value: 2}]

  - name: VitagDegraded
    interval: 1m
    input_series:
      - {series: 'vitag_degraded{part="matching",instance="sick"}', values: 0x5 1x15}
      - {series: 'vitag_degraded{part="matching",instance="well"}', values: 0x15 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VitagDegraded",instance="sick"}', value: 1}]

  - name: VitagRestarting
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="vitag",instance="sick"}', values: 0+60x10}
      - {series: 'process_start_time_seconds{job="vitag",instance="well"}', values: 0x5 300x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitagRestarting",instance="sick"}', value: 1}]

  - name: VitagNoRanges
    interval: 1m
    input_series:
      - {series: 'vitag_messages_received_total{kind="ftm",instance="sick"}', values: 7x40}
      - {series: 'vitag_messages_received_total{kind="ftm",instance="well"}', values: 7x40}
      - {series: 'vitag_phones{instance="sick"}', values: 2x40}
      - {series: 'vitag_phones{instance="well"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="VitagNoRanges",instance="sick"}', value: 1}]

  - name: VitagMatchRateFalling
    interval: 1m
    input_series:
      - {series: 'vitag_phones{instance="sick"}', values: 4x360}
      - {series: 'vitag_phones{instance="well"}', values: 8x240 2x120}
      - {series: 'vitag_matches{instance="sick"}', values: 3x240 1x120}
      - {series: 'vitag_matches{instance="well"}', values: 4x240 1x120}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6h
        exp_samples: [{labels: '{alertname="VitagMatchRateFalling",instance="sick"}', value: 1}]

  - name: VitagFramesSlow
    interval: 1m
    input_series:
      - {series: 'vitag_frame_latency_seconds_bucket{le="0.25",instance="sick"}', values: 0+540x15}
      - {series: 'vitag_frame_latency_seconds_bucket{le="0.25",instance="well"}', values: 0+599x15}
      - {series: 'vitag_frame_latency_seconds_bucket{le="0.5",instance="sick"}', values: 0+600x15}
      - {series: 'vitag_frame_latency_seconds_bucket{le="0.5",instance="well"}', values: 0+600x15}
      - {series: 'vitag_frame_latency_seconds_bucket{le="+Inf",instance="sick"}', values: 0+600x15}
      - {series: 'vitag_frame_latency_seconds_bucket{le="+Inf",instance="well"}', values: 0+600x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="VitagFramesSlow",instance="sick"}', value: 1}]

  - name: VitagAlertsSlow
    interval: 1m
    input_series:
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="0.25",instance="sick"}', values: 0+5x15}
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="0.25",instance="well"}', values: 0+10x15}
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="0.5",instance="sick"}', values: 0+10x15}
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="0.5",instance="well"}', values: 0+10x15}
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="+Inf",instance="sick"}', values: 0+10x15}
      - {series: 'vitag_alert_ack_latency_seconds_bucket{le="+Inf",instance="well"}', values: 0+10x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="VitagAlertsSlow",instance="sick"}', value: 1}]

  - name: VitagDroppingMessages
    interval: 1m
    input_series:
      - {series: 'vitag_messages_dropped_total{reason="invalid",instance="sick"}', values: 0+300x20}
      - {series: 'vitag_messages_dropped_total{reason="invalid",instance="well"}', values: 0+6x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VitagDroppingMessages",instance="sick"}', value: 1}]

  - name: VitagClockUnsynchronised
    interval: 1m
    input_series:
      - {series: 'node_timex_sync_status{job="vitag-node",instance="sick"}', values: 0x70}
      - {series: 'node_timex_sync_status{job="vitag-node",instance="well"}', values: 0x30 1x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="VitagClockUnsynchronised",instance="sick"}', value: 1}]

  - name: VitagHot
    interval: 1m
    input_series:
      - {series: 'node_thermal_zone_temp{job="vitag-node",zone="0",instance="sick"}', values: 95x15}
      - {series: 'node_thermal_zone_temp{job="vitag-node",zone="0",instance="well"}', values: 70x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="VitagHot",instance="sick"}', value: 1}]

  - name: VitagDiskFull
    interval: 1m
    input_series:
      - {series: 'node_filesystem_avail_bytes{job="vitag-node",mountpoint="/",instance="sick"}', values: 100000000x15}
      - {series: 'node_filesystem_avail_bytes{job="vitag-node",mountpoint="/",instance="well"}', values: 9000000000x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="VitagDiskFull",instance="sick"}', value: 1}]

  - name: VitagCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'probe_ssl_earliest_cert_expiry{job="vitag-tls",instance="sick"}', values: 864000x5}
      - {series: 'probe_ssl_earliest_cert_expiry{job="vitag-tls",instance="well"}', values: 8640000x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="VitagCertificateExpiring",instance="sick"}', value: 1}]
