"""Reads what Seamgate sends to other systems, with those systems' own definitions."""

import json
import sys
from pathlib import Path


def ocsf(path):
    from jsonschema import Draft202012Validator
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

    events = [json.loads(line) for line in path.read_text().splitlines()]
    metadata = events[0]["metadata"]
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=metadata["version"]))
    name = schemas.lookup_class_name_from_uid(class_uid=events[0]["class_uid"])
    validator = Draft202012Validator(
        schemas.get_class_schema(class_name=name, profiles=metadata["profiles"])
    )
    for event in events:
        validator.validate(event)
    print(len(events))


def otlp(path):
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

    request = trace_service_pb2.ExportTraceServiceRequest.FromString(path.read_bytes())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not one of OpenTelemetry's"
    for resource in request.resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            assert (len(span.trace_id), len(span.span_id)) == (16, 8)
            attributes = {
                pair.key: getattr(pair.value, pair.value.WhichOneof("value"))
                for pair in [*resource.resource.attributes, *span.attributes]
            }
            told = {
                "name": span.name,
                "trace": span.trace_id.hex(),
                "parent": span.parent_span_id.hex(),
                "is_error": span.status.code == span.status.STATUS_CODE_ERROR,
                "nanoseconds": span.end_time_unix_nano - span.start_time_unix_nano,
            }
            print(json.dumps(told | attributes))


{"ocsf": ocsf, "otlp": otlp}[sys.argv[1]](Path(sys.argv[2]))
