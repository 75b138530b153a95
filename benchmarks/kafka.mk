.PHONY: bench
PEERS := benchmarks/kafka/peers

bench: $(DEV) kafka-jars .cache/bench-venv/.installed .cache/bench-java/StreamsPeer.class ## Measure cost and latency beside other frameworks
	$(BIN)/python -m benchmarks.kafka $(ARGS)

.cache/bench-venv/.installed: $(PEERS)/requirements.txt
	$(PYTHON) -m venv .cache/bench-venv
	.cache/bench-venv/bin/python -m pip install --quiet --requirement $<
	@touch $@

.cache/bench-java/StreamsPeer.class: $(PEERS)/streams/StreamsPeer.java $(PEERS)/streams/pom.xml
	@scripts/need javac default-jdk-headless && scripts/need mvn maven
	mvn -q -B -f $(PEERS)/streams/pom.xml dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)
	javac -cp '$(@D)/*' -d $(@D) $<
