# Alerts for hcad. Name this file under rule_files in prometheus.yml, and call the scrape job "softhca".
groups:
  - name: softhca
    rules:
      - alert: SofthcaDown
        expr: up{job="softhca"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "hcad at {{ $labels.instance }} does not answer"
          description: Its clients' requests fail or hang. See its log.

      - alert: SofthcaPortDown
        expr: node_infiniband_state_id != 4 and on (instance, host, device, port) softhca_port_info
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.host }}{{ . }}/{{ end }}{{ $labels.device }} port {{ $labels.port }} at {{ $labels.instance }} is down"
          description: '"hcactl port up" brings it back.'

      - alert: SofthcaRequestsFail
        # Flushes follow from another error, or from an orderly disconnection.
        expr: increase(softhca_completion_errors_total{status!="wr_flush_err"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests fail with {{ $labels.status }} at {{ $labels.instance }}"
          description: '"hcactl errors" says why.'

      - alert: SofthcaRetransmits
        expr: rate(softhca_retransmitted_packets_total[5m]) / rate(node_infiniband_port_packets_transmitted_total[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sends {{ $value | humanizePercentage }} of its packets again"
          description: The path loses packets, or a receiver has no receives posted. See softhca_retries_total and softhca_naks_received_total.

      - alert: SofthcaCorruptPackets
        expr: rate(node_infiniband_port_errors_received_total[5m]) > 0 and on (instance) softhca_port_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets packets that are corrupt or not RoCEv2"
          description: NAT breaks the ICRC of every packet. Or else some other program sends to UDP port 4791.

      - alert: SofthcaSocketOverflows
        expr: rate(softhca_dropped_packets_total{cause="socket_overflow"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "hcad at {{ $labels.instance }} does not keep up with its packets"
          description: Raise net.core.rmem_max to 4194304 and restart it, or give it a core of its own.

      - alert: SofthcaUnwantedPackets
        expr: rate(softhca_dropped_packets_total{cause=~"not_allowed|wrong_source|cm_backlog"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets as {{ $labels.cause }}"
          description: A peer is missing from --allow or has the wrong address, or connection requests come faster than they are accepted.

      - alert: SofthcaLinkDown
        expr: softhca_link_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The link between {{ $labels.from }} and {{ $labels.to }} at {{ $labels.instance }} is down"
          description: A fault or a disabled port holds it down. "hcactl topology" shows what is left of the fabric.

      - alert: SofthcaFabricBehind
        expr: rate(softhca_fabric_late_seconds_total[5m]) / rate(softhca_fabric_modelled_seconds_total[5m]) > 0.1
        labels: {severity: warning}
        annotations:
          summary: "Messages at {{ $labels.instance }} take {{ $value | humanizePercentage }} longer than modelled"
          description: Times measured on its fabric are too long. Its log names a --slowdown that would do.
