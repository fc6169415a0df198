# Prometheus rules. Each waits for 20 events, so that a quiet model wakes nobody. Fit the thresholds to your models.
groups:
  - name: thinkproxy
    rules:
      - alert: BrokenToolCalls
        expr: |
          sum by (model) (increase(thinkproxy_tool_calls_total{outcome!~"valid|repaired"}[30m]))
            / (sum by (model) (increase(thinkproxy_tool_calls_total[30m])) >= 20)
            > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tool calls of {{ $labels.model }} are broken"
          description: "Run `thinkproxy doctor` to check the template. --strict-tools binds calls to their schemas."

      - alert: OutOfTokensWhileThinking
        expr: |
          sum by (model) (increase(thinkproxy_endings_total{reason="length_in_thought"}[30m]))
            / (sum by (model) (increase(thinkproxy_endings_total[30m])) >= 20)
            > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.model }} end before any answer"
          description: "Raise the clients' max_tokens, or end thoughts in time with --answer-reserve or --break-loops."

      - alert: SlowFirstAnswer
        expr: |
          (
            histogram_quantile(0.95, sum by (model, le) (rate(thinkproxy_first_answer_seconds_bucket[30m])))
              and sum by (model) (increase(thinkproxy_first_answer_seconds_count[30m])) >= 20
          ) > 120
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One stream in 20 waits {{ $value | humanizeDuration }} for {{ $labels.model }} to answer"
          description: "If the first thought is late too, the server is queueing. If not, give the model a budget."

      # A stream can fail after its status 200, so this counts the errors, less those that are the client's mistake.
      - alert: FailingRequests
        expr: |
          sum by (model) (
            increase(thinkproxy_errors_total{api!="other"}[10m])
              or -increase(thinkproxy_requests_total{api!="other", status=~"4..", status!~"429|499"}[10m])
          )
            / (sum by (model) (increase(thinkproxy_requests_total{api!="other"}[10m])) >= 20)
            > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ or $labels.model \"any model\" }} fail"
          description: "thinkproxy_errors_total has the cause. A server's own failure is upstream_error."
