"""Stock Kafka clients against a broker. `scripts/interop` prepares them and runs this package."""
