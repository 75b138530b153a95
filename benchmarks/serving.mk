.PHONY: bench-serving

bench-serving: $(DEV) kafka-jars ## Measure what Scorer.claim and Publisher.publish add to a request
	$(BIN)/python -m benchmarks.serving $(ARGS)

.PHONY: bench-vllm

# The peer asks for another vLLM and Python, but runs on these. Only its own server sees it.
.cache/vllm-lens: | $(VLLM)/.installed
	$(VLLM)/bin/python -m pip install --quiet --no-deps --ignore-requires-python --target $@ \
		vllm-lens==1.3.0 zstandard

bench-vllm: $(VLLM)/.installed .cache/vllm-lens kafka-jars ## Measure the plug-in beside plain vLLM and vllm-lens
	$(IN_VLLM) python -m benchmarks.in_vllm $(ARGS)
