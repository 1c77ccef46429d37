"""Produces a job's values, then prints its count of records as a group reads them, and commits.

The job is JSON on standard input.
"""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer

job = json.load(sys.stdin)
settings = {"bootstrap_servers": job["brokers"]}
if job["user"]:
    settings.update(
        security_protocol="SASL_SSL",
        ssl_cafile=job["caFile"],
        sasl_mechanism=job["mechanism"],
        sasl_plain_username=job["user"],
        sasl_plain_password=job["password"],
    )

producer = KafkaProducer(**settings)
sent = [producer.send(job["topic"], key=value.encode(), value=value.encode()) for value in job["values"] or []]
for result in sent:
    result.get()
producer.close()

consumer = KafkaConsumer(job["topic"], group_id=job["group"], auto_offset_reset="earliest", **settings)
for _, record in zip(range(job["count"]), consumer):
    print(record.value.decode())
consumer.commit()
consumer.close()
