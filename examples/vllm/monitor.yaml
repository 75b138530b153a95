kafka:
  bootstrap_servers: 127.0.0.1:9092
probes:
  cooking:
    calibration: cooking.json
    target_fprs: [0.05, 0.01]
    weights: cooking.safetensors
    layer: 12
    stop_at: 0.01
