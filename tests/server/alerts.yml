# For `promtool test rules`: a query that is merely idle raises nothing, and one in trouble raises the right alerts.
rule_files: [../../deploy/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'rillway_period_seconds{query="idle"}', values: 0+0x60 }
      - { series: 'rillway_pending_age_seconds{query="idle"}', values: 0+0x60 }
      - { series: 'rillway_input_rate{query="idle"}', values: 0+0x60 }
      - { series: 'rillway_source_backlog{query="idle",source="a"}', values: 0+0x60 }
      - { series: 'rillway_source_silence_seconds{query="idle",source="a"}', values: 0+60x60 }
      - { series: 'rillway_source_holds_watermark{query="idle",source="a"}', values: 1+0x60 }
      - { series: 'rillway_period_seconds{query="ill"}', values: 0+0x60 }
      - { series: 'rillway_pending_age_seconds{query="ill"}', values: 0+60x60 }
      - { series: 'rillway_input_rate{query="ill"}', values: 10+0x60 }
      - { series: 'rillway_input_rows_total{query="ill"}', values: 0+600x60 }
      - { series: 'rillway_late_rows_total{query="ill",node="2",operator="join"}', values: 0+60x60 }
      - { series: 'rillway_source_backlog{query="ill",source="a"}', values: 1+5x60 }
      - { series: 'rillway_source_silence_seconds{query="ill",source="b"}', values: 0+60x60 }
      - { series: 'rillway_source_holds_watermark{query="ill",source="b"}', values: 1+0x60 }
    promql_expr_test:
      - expr: sum by (alertname, query) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - { labels: '{alertname="RillwayBacklogGrowing",query="ill"}', value: 1 }
          - { labels: '{alertname="RillwayCommitsStalled",query="ill"}', value: 1 }
          - { labels: '{alertname="RillwayLateRows",query="ill"}', value: 1 }
          - { labels: '{alertname="RillwayWatermarkHeld",query="ill"}', value: 1 }
