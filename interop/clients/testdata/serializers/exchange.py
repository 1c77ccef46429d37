"""Writes each exchange's value with Confluent's Python serializers, and reads the record that Ottla wrote.

The exchanges come as JSON on standard input, and go to standard output with their results.
"""

import base64
import json
import sys

from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf import timestamp_pb2  # noqa: F401 (the shop's files import it)

HEADER = "__value_schema_id"

job = json.load(sys.stdin)
pool = descriptor_pool.Default()
for file in job["Files"]:
    pool.Add(descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(file)))


def text(data):
    return None if data is None else base64.b64encode(data).decode()


for exchange in job["Exchanges"]:
    client = sr.SchemaRegistryClient({"url": exchange["Registry"]})
    conf = {"schema.id.serializer": sr.header_schema_id_serializer} if exchange["InHeader"] else {}
    format, value, to_json = exchange["Schema"]["schemaType"], exchange["Value"], lambda read: read
    if format == "PROTOBUF":
        message = message_factory.GetMessageClass(pool.FindMessageTypeByName(exchange["Message"]))
        value, to_json = json_format.ParseDict(value, message()), json_format.MessageToDict
        write, read = ProtobufSerializer(message, client, conf), ProtobufDeserializer(message, {}, client)
    else:
        references = [sr.SchemaReference(**reference) for reference in exchange["Schema"]["references"]]
        schema = sr.Schema(exchange["Schema"]["schema"], format, references)
        if format == "AVRO":
            write, read = AvroSerializer(client, schema, conf=conf), AvroDeserializer(client)
        else:
            write, read = JSONSerializer(schema, client, conf=conf), JSONDeserializer(None, schema_registry_client=client)

    if ours := exchange["Ours"]:
        headers = [(HEADER, base64.b64decode(ours["Header"]))] if ours["Header"] else []
        context = SerializationContext(exchange["Topic"], MessageField.VALUE, headers)
        exchange["Read"] = to_json(read(base64.b64decode(ours["Value"]), context))
    context = SerializationContext(exchange["Topic"], MessageField.VALUE, [])
    payload = write(value, context)
    exchange["Theirs"] = {"Value": text(payload), "Header": text(dict(context.headers).get(HEADER))}

json.dump(job, sys.stdout)
