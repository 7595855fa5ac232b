# Alerts for the jobs of prometheus.yml. The thresholds are starting points.
groups:
  - name: adverb
    rules:
      - record: path:adverb_probe_loss:ratio5m
        expr: 1 - sum_over_time(adverb_probe_received[5m]) / (sum_over_time(adverb_probe_sent[5m]) > 0)

      - alert: AdverbAgentDown
        expr: up{job="adverb"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer"

      - alert: AdverbDeviceUnusable
        expr: adverb_agent_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no RDMA device with a working port: run adverb doctor there"

      - alert: AdverbProbeRefused
        expr: up{job="adverb-probe"} == 0 and on (instance) adverb_agent_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses to probe {{ $labels.target }}: check --allow and --max-probes"

      - alert: AdverbTargetUnreachable
        expr: max by (target) (probe_success{job="adverb-probe"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No agent reaches {{ $labels.target }}"

      - alert: AdverbPathLoss
        expr: path:adverb_probe_loss:ratio5m > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses {{ $value | humanizePercentage }} of its probes to {{ $labels.target }}"

      # Host stamps include scheduling delays, so those paths are left out.
      - alert: AdverbPathSlow
        expr: >-
          quantile_over_time(0.5, adverb_probe_network_seconds{stat="median"}[5m]) > 0.0005
          and on (instance, target) min by (instance, target) (adverb_probe_nic_timestamps) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The network takes {{ $value | humanizeDuration }} from {{ $labels.instance }} to {{ $labels.target }} and back"

      - alert: AdverbPortFlapping
        expr: increase(adverb_async_events_total{type="port_error"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "A port of {{ $labels.instance }} keeps going down"

      # A clock that keeps TAI is 37 s ahead.
      - alert: AdverbClockAdrift
        expr: abs(adverb_clock_offset_seconds) > 1 and abs(adverb_clock_offset_seconds - 37) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The clock of {{ $labels.device }} at {{ $labels.instance }} is not disciplined"
