"""The receiver of Alertmanager's notifications, which prints one line for each alert."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler


class AlertPrinter(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        notification = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for alert in notification["alerts"]:
            labels, summary = alert["labels"], alert["annotations"]["summary"]
            print(
                alert["status"], labels["severity"], f"{labels['alertname']}:", summary, flush=True
            )
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """The alerts are the only output."""
