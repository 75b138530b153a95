"""A Schema Registry on loopback, written from its documented REST API, and writers that use it."""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.messages import Sent
from tests.support.waiting import free_port

NO_SUCH_PATH = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Registry:
    def __init__(self, tls_context=None):
        self.port, self._tls_context = free_port(), tls_context
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.port}"
        self.asked = []
        """The path of each GET."""
        self.login = self.answer = None
        """`user:password` that a GET needs; and a status and body that replace every answer."""
        self.has_guids = self.has_formats = True
        self.is_answering = threading.Event()
        self.is_answering.set()
        self.deleted = set()
        """Subjects, softly."""
        self._schemas, self._subjects, self._server = [], {}, None
        self._contexts, self._prefix = {}, ""

    def context(self, name):
        """A part of this registry with ids and subjects of its own."""
        context = self._contexts[name] = Registry()
        context.url, context._prefix = f"{self.url}/contexts/{name}", f":{name}:"
        return context

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.registry = self
        if self._tls_context:
            self._server.socket = self._tls_context.wrap_socket(self._server.socket, True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def register(self, subject, schema):
        """`schema` is the body of a request. Gives the registered version."""
        schema = {
            key: schema[key] for key in ("schema", "schemaType", "references") if key in schema
        }
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # The default is not spelt out.
        if schema not in self._schemas:
            self._schemas.append(schema)
        number, versions = self._schemas.index(schema) + 1, self._subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        ids = {"id": number, "guid": str(uuid.UUID(int=number))}
        return schema | ids | {"subject": subject, "version": versions.index(number) + 1}

    def reference(self, name, schema, *references):
        subject = f"shared/{name}"
        body = {"schema": json.dumps(schema), "references": [it.to_dict() for it in references]}
        version = self.register(subject, body)["version"]
        return SchemaReference(name, subject, version)

    def avro(self, schema, references=(), **options):
        schema = Schema(json.dumps(schema), "AVRO", list(references))
        return self._writer(
            lambda client, conf: AvroSerializer(client, schema, conf=conf), **options
        )

    def json(self, schema, **options):
        text = json.dumps(schema)
        return self._writer(lambda client, conf: JSONSerializer(text, client, conf=conf), **options)

    def protobuf(self, kind, **options):
        return self._writer(lambda client, conf: ProtobufSerializer(kind, client, conf), **options)

    def _writer(self, new_serialiser, in_header=False, subject=None):
        """A function from a record to a Sent, by confluent-kafka's serialiser."""
        conf = {"subject.name.strategy": lambda *names: record_subject_name_strategy(*names) or "s"}
        if subject:
            conf["subject.name.strategy"] = lambda *_: subject
        if in_header:
            conf["schema.id.serializer"] = header_schema_id_serializer
        serialise = new_serialiser(SchemaRegistryClient({"url": self.url}), conf)

        def write(record):
            headers = []
            context = SerializationContext("topic", MessageField.VALUE, headers)
            return Sent(serialise(record, context), None, headers)

        return write

    def get(self, path, query):
        if found := re.fullmatch(r"/contexts/([^/]+)(/.*)", path):
            return self._contexts[found[1]].get(found[2], query)
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            number, (subject,) = int(found[1]), query.get("subject", [""])
            for context in (self, *self._contexts.values()):
                name = subject.removeprefix(context._prefix)
                if number in context._subjects.get(name, ()):
                    _, schema = context._by_id(number, query)
                    return 200, schema | {"subject": context._prefix + name}
            return self._by_id(number, query) if number < 2**31 else NO_SUCH_PATH
        if self.has_guids and (found := re.fullmatch(r"/schemas/guids/([-\w]+)", path)):
            return self._by_id(uuid.UUID(found[1]).int, query)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            subject, version = unquote(found[1]), int(found[2])
            if subject.startswith(":."):
                _, name, subject = subject.split(":", 2)
                return self._contexts[name].get(
                    f"/subjects/{quote(subject, '')}/versions/{version}", query
                )
            is_hidden = subject in self.deleted and query.get("deleted", [""])[0].lower() != "true"
            if subject not in self._subjects or is_hidden:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            number = self._subjects[subject][version - 1]
            _, schema = self._by_id(number, {})  # As in Confluent's 7.7.1, `format` is ignored.
            return 200, schema | {
                "subject": self._prefix + subject,
                "version": version,
                "id": number,
            }
        return NO_SUCH_PATH

    def _by_id(self, number, query):
        if not 0 < number <= len(self._schemas):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        schema = self._schemas[number - 1]
        is_serialized = self.has_formats and query.get("format") == ["serialized"]
        if schema.get("schemaType") == "PROTOBUF" and not is_serialized:
            return 200, schema | {"schema": 'syntax = "proto3";\n// The text of the file.\n'}
        return 200, schema


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        registry.asked.append(url.path)
        registry.is_answering.wait()
        expected = registry.login and f"Basic {base64.b64encode(registry.login.encode()).decode()}"
        if expected and self.headers["Authorization"] != expected:
            return self._send(401, {"error_code": 401, "message": "Unauthorized"})
        self._send(*registry.answer or registry.get(url.path, parse_qs(url.query)))

    def do_POST(self):
        registry, parts = self.server.registry, urlsplit(self.path).path.split("/")
        if parts[1] == "contexts":
            registry, parts = registry._contexts[parts[2]], parts[2:]
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(200, registry.register(unquote(parts[2]), schema))

    def _send(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The client gave up.

    def log_message(self, *_):
        pass


def record_of(name="Margin", **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}
