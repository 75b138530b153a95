.PHONY: bench-drift bench-watch

bench-drift: $(DEV) ## Measure false alerts, delays and suspects on seeded streams, beside ADWIN, PageHinkley and KS
	$(BIN)/python -m benchmarks.drift.compare $(ARGS)
	$(BIN)/python -m benchmarks.drift.conversations $(ARGS)
	$(BIN)/python -m benchmarks.drift.suspects $(ARGS)
	$(BIN)/python -m benchmarks.drift.lengths

bench-watch: $(DEV) kafka-jars ## Compare the CPU time a claim of watch and of the scorer, on Kafka
	$(BIN)/python -m benchmarks.kafka --parts watch $(ARGS)
