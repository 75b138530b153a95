"""What a message costs on real Kafka, beside the floor and other stream frameworks."""
