.PHONY: schemas

schemas: $(INSTALLED) ## Write the records' JSON Schemas from the models
	$(BIN)/python schemas/generate.py
