kafka:
  bootstrap_servers: 127.0.0.1:9092
probes:
  truthfulness:
    calibration: truthfulness.json   # written by `truth_probe.py train`
    target_fprs: [0.1, 0.01]
