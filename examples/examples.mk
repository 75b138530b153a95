EXAMPLE_VENV := .cache/example-venv

.PHONY: example

# System packages are visible, so that a PyTorch that $(PYTHON) already has is not fetched again.
$(EXAMPLE_VENV)/.installed: examples/huggingface/requirements.txt pyproject.toml
	$(PYTHON) -m venv --system-site-packages $(EXAMPLE_VENV)
	$(EXAMPLE_VENV)/bin/python -m pip install --quiet --editable . --requirement $<
	@touch $@

example: $(EXAMPLE_VENV)/.installed kafka-jars ## Train a probe on a Hugging Face model, and check its alarms through Kafka
	$(EXAMPLE_VENV)/bin/python examples/huggingface/end_to_end.py $(ARGS)
