# An entry for each agent: its HTTP address, and the hosts that it probes.
# Prometheus reloads this file when it changes.
- labels: {agent: "192.0.2.1:18791"}
  targets: ["192.0.2.2", "192.0.2.3"]
- labels: {agent: "192.0.2.2:18791"}
  targets: ["192.0.2.1", "192.0.2.3"]
- labels: {agent: "192.0.2.3:18791"}
  targets: ["192.0.2.1", "192.0.2.2"]
