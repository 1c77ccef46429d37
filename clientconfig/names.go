package clientconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// aliases lead from librdkafka's names, and Java's newer ones, to the usual.
func aliases() map[string]string {
	return map[string]string{
		"metadata.broker.list":    "bootstrap.servers",
		"brokers":                 "bootstrap.servers",
		"request.required.acks":   "acks",
		"compression.codec":       "compression.type",
		"queue.buffering.max.ms":  "linger.ms",
		"message.max.bytes":       "max.request.size",
		"message.timeout.ms":      "delivery.timeout.ms",
		"fetch.wait.max.ms":       "fetch.max.wait.ms",
		"fetch.message.max.bytes": "max.partition.fetch.bytes",
		"sasl.mechanisms":         "sasl.mechanism",
		"ssl.ca.location":         "ssl.truststore.location",
		"ssl.ca.pem":              "ssl.truststore.certificates",
		"ssl.certificate.pem":     "ssl.keystore.certificate.chain",
		"ssl.key.pem":             "ssl.keystore.key",

		"sasl.oauthbearer.client.credentials.client.id":     "sasl.oauthbearer.client.id",
		"sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
	}
}

func usualName(name string) string { return cmp.Or(aliases()[name], name) }

// rivals are the settings of earlier sources that name takes the place of, as they give the same thing in another form.
func rivals(name string) []string {
	switch name {
	case "ssl.truststore.location", "ssl.truststore.certificates":
		return []string{"ssl.truststore.location", "ssl.truststore.certificates"}
	case "ssl.keystore.location":
		return []string{"ssl.certificate.location", "ssl.keystore.certificate.chain", "ssl.key.location", "ssl.keystore.key"}
	case "ssl.certificate.location", "ssl.keystore.certificate.chain":
		return []string{"ssl.keystore.location", "ssl.certificate.location", "ssl.keystore.certificate.chain"}
	case "ssl.key.location", "ssl.keystore.key":
		return []string{"ssl.keystore.location", "ssl.key.location", "ssl.keystore.key"}
	case "sasl.username", "sasl.oauthbearer.token.endpoint.url":
		return []string{loginModule}
	}
	return nil
}

// refusals are the settings that Ottla neither implements nor ignores, with what to do instead.
func refusals() map[string]string {
	const inCode = "remove it, and set ottla.Config.TLS in code"
	const ownMechanism = "remove it, and set ottla.Config.SASL in code"
	return map[string]string{
		"config.providers":                   "give the values themselves, or take them from the environment",
		"plugin.library.paths":               "remove it",
		"security.providers":                 inCode,
		"ssl.crl.location":                   inCode,
		"ssl.curves.list":                    inCode,
		"ssl.engine.factory.class":           inCode,
		"ssl.engine.location":                inCode,
		"ssl.provider":                       inCode,
		"ssl.providers":                      inCode,
		"ssl.sigalgs.list":                   inCode,
		"sasl.client.callback.handler.class": ownMechanism,
		"sasl.login.class":                   ownMechanism,
		"sasl.oauthbearer.config":            "give sasl.oauthbearer.token.endpoint.url instead",
	}
}

// howOttlaWorks has the value at which an unimplemented setting deserves no warning.
func howOttlaWorks() map[string]string {
	return map[string]string{
		"api.version.request":                   "true",
		"check.crcs":                            "true",
		"client.dns.lookup":                     "use_all_dns_ips",
		"enable.metrics.push":                   "false",
		"exclude.internal.topics":               "true",
		"max.in.flight.requests.per.connection": "5",
		"metadata.recovery.strategy":            "rebootstrap",
		"partitioner.ignore.keys":               "false",
		"retries":                               "2147483647",
		"sasl.oauthbearer.method":               "oidc",
		"ssl.keymanager.algorithm":              "SunX509",
		"ssl.trustmanager.algorithm":            "PKIX",
	}
}

// ignored are the other settings of Java's client and of librdkafka. Their names are here to be told from misspellings.
const ignored = `
api.version.fallback.ms api.version.request.timeout.ms auto.commit.enable
auto.include.jmx.reporter batch.num.messages broker.address.family broker.address.ttl broker.version.fallback
connections.max.idle.ms coordinator.query.interval.ms debug default.api.timeout.ms delivery.report.only.error
enable.auto.offset.store enable.gapless.guarantee enable.partition.eof enable.sasl.oauthbearer.unsecure.jwt
fetch.error.backoff.ms fetch.max.bytes fetch.queue.backoff.ms interceptor.classes key.deserializer key.serializer
log.connection.close log_level max.block.ms max.in.flight max.poll.records message.copy.max.bytes
message.send.max.retries metadata.max.idle.ms metadata.recovery.rebootstrap.trigger.ms metric.reporters
metrics.num.samples metrics.recording.level metrics.sample.window.ms partitioner.adaptive.partitioning.enable
partitioner.availability.timeout.ms queue.buffering.max.messages queued.min.messages receive.buffer.bytes
receive.message.max.bytes reconnect.backoff.max.ms reconnect.backoff.ms retry.backoff.max.ms
sasl.kerberos.keytab sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.principal
sasl.kerberos.service.name sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor
sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds
sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor sasl.login.refresh.window.jitter
sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms sasl.oauthbearer.header.urlencode
sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name send.buffer.bytes
socket.keepalive.enable
socket.max.fails socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes socket.timeout.ms
ssl.client.auth ssl.secure.random.implementation statistics.interval.ms sticky.partitioning.linger.ms
topic.blacklist topic.metadata.propagation.max.ms topic.metadata.refresh.fast.interval.ms
topic.metadata.refresh.interval.ms topic.metadata.refresh.sparse value.deserializer value.serializer`

// knownNames lists every setting of Kafka's clients that this package has heard of.
func knownNames() []string {
	empty := new(loader)
	empty.loadClient()
	empty.loadSecurity()
	empty.loadProducer()
	empty.loadConsumer()
	names := slices.DeleteFunc(empty.asked, func(name string) bool { return strings.HasPrefix(name, "(") })
	names = slices.AppendSeq(append(names, "sasl.jaas.config"), maps.Keys(aliases()))
	names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(refusals())), maps.Keys(howOttlaWorks()))
	return append(names, strings.Fields(ignored)...)
}

func isAboutSecurity(name string) bool {
	first, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"security", "ssl", "tls", "sasl"}, first)
}

// isVital reports whether a misspelling of name must be an error: without the setting, something is less safe than was meant.
func isVital(name string) bool {
	return isAboutSecurity(name) || slices.Contains([]string{
		"bootstrap.servers", "acks", "enable.idempotence", "transactional.id", "isolation.level", "auto.offset.reset",
		"group.id", "partitioner", "partitioner.class",
	}, name)
}
