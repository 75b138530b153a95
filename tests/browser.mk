.PHONY: browser

test-tools: browser

browser:
	@scripts/need chromium chromium
