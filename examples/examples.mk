.PHONY: demo-vllm

demo-vllm: $(VLLM)/.installed kafka-jars ## Train a probe, and have vLLM stop a response with it
	$(IN_VLLM) python examples/vllm/demo.py
