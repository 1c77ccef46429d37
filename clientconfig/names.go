package clientconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// aliases lead from librdkafka's names, and Java's newer ones, to the usual.
var aliases = map[string]string{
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

	"sasl.oauthbearer.assertion.jwt.template.file":      "sasl.oauthbearer.assertion.template.file",
	"sasl.oauthbearer.client.credentials.client.id":     "sasl.oauthbearer.client.id",
	"sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
}

// topicPrefix is how a file for kcat or another of librdkafka's tools marks one of topicSettings.
const topicPrefix = "topic."

// topicSettings are those that librdkafka keeps for each topic. With the prefix they outweigh the client's.
var topicSettings = strings.Fields(`
acks auto.commit.enable auto.commit.interval.ms auto.offset.reset compression.codec compression.level
compression.type consume.callback.max.messages delivery.timeout.ms enable.auto.commit message.timeout.ms
offset.store.method offset.store.path offset.store.sync.interval.ms partitioner produce.offset.report
queuing.strategy request.required.acks request.timeout.ms`)

func withoutTopicPrefix(name string) string {
	if rest := strings.TrimPrefix(name, topicPrefix); slices.Contains(topicSettings, rest) {
		return rest
	}
	return name
}

func usualName(name string) string {
	name = withoutTopicPrefix(name)
	return cmp.Or(aliases[name], name)
}

// replacedBy returns the settings of earlier sources that give the same thing as name in another form.
func replacedBy(name string) []string {
	switch name {
	case "ssl.truststore.location", "ssl.truststore.certificates":
		return []string{"ssl.truststore.location", "ssl.truststore.certificates"}
	case "ssl.keystore.location":
		return []string{"ssl.certificate.location", "ssl.keystore.certificate.chain", "ssl.key.location", "ssl.keystore.key"}
	case "ssl.certificate.location", "ssl.keystore.certificate.chain":
		return []string{"ssl.keystore.location", "ssl.certificate.location", "ssl.keystore.certificate.chain"}
	case "ssl.key.location", "ssl.keystore.key":
		return []string{"ssl.keystore.location", "ssl.key.location", "ssl.keystore.key"}
	case providerCAFile, providerCAText:
		return []string{providerCAFile, providerCAText}
	case "sasl.username":
		return []string{loginModule, principalSetting}
	case keytabSetting:
		return []string{jaasOnly("useTicketCache")}
	case assertionFile, assertionKeyFile, assertionKeyText:
		return []string{assertionFile, assertionKeyFile, assertionKeyText}
	case endpointSetting:
		return []string{loginModule, jaasOnly(strimziAccessToken), jaasOnly(strimziAccessToken + strimziLocationSuffix)}
	}
	return nil
}

const (
	tlsInCode       = "remove it, and set ottla.Config.TLS in code"
	mechanismInCode = "remove it, and set ottla.Config.SASL in code"
)

// unsafeToIgnore has the settings that Ottla neither implements nor ignores, with what to do instead.
var unsafeToIgnore = map[string]string{
	"config.providers":                    "give the values themselves, or take them from the environment",
	"plugin.library.paths":                "remove it",
	"transaction.two.phase.commit.enable": "remove it; Ottla's transactions have one phase",

	"security.providers":        tlsInCode,
	"ssl.ca.certificate.stores": "export the CAs to a file, and give ssl.ca.location instead",
	"ssl.crl.location":          tlsInCode,
	"ssl.curves.list":           tlsInCode,
	"ssl.engine.factory.class":  tlsInCode,
	"ssl.engine.location":       tlsInCode,
	"ssl.provider":              tlsInCode,
	"ssl.providers":             tlsInCode,
	"ssl.sigalgs.list":          tlsInCode,

	"sasl.login.class":                              mechanismInCode,
	"sasl.oauthbearer.config":                       "give sasl.oauthbearer.token.endpoint.url instead",
	"sasl.oauthbearer.metadata.authentication.type": mechanismInCode,
}

// neutralValues has the values at which a setting that is not in use deserves no word. Each
// is either how Ottla works, or a client's default that says nothing of what the user wants.
var neutralValues = map[string][]string{
	"api.version.request":                   {"true"},
	"check.crcs":                            {"true"},
	"client.dns.lookup":                     {"use_all_dns_ips"},
	"enable.metrics.push":                   {"false"},
	"exclude.internal.topics":               {"true"},
	"group.protocol.type":                   {"consumer"},
	"max.in.flight.requests.per.connection": {"5"},
	"metadata.cluster.check.enable":         {"true"},
	"metadata.recovery.strategy":            {"rebootstrap"},
	"retries":                               {"2147483647"},
	"transaction.two.phase.commit.enable":   {"false"},

	"enable.ssl.certificate.verification":   {"true"},
	"ssl.ca.certificate.stores":             {"Root"},
	"ssl.enabled.protocols":                 {"TLSv1.2,TLSv1.3"},
	"ssl.endpoint.identification.algorithm": {"https"},
	"ssl.keymanager.algorithm":              {"SunX509"},
	"ssl.keystore.type":                     {"JKS"},
	"ssl.protocol":                          {"TLSv1.3"},
	"ssl.trustmanager.algorithm":            {"PKIX"},
	"ssl.truststore.type":                   {"JKS"},

	"sasl.mechanism":                                {"GSSAPI"},
	"sasl.delegation.token":                         {"false"},
	"sasl.kerberos.kinit.cmd":                       {"/usr/bin/kinit"},
	"sasl.kerberos.min.time.before.relogin":         {"60000"},
	"sasl.kerberos.principal":                       {"kafkaclient"},
	"sasl.kerberos.service.name":                    {"kafka"},
	"sasl.kerberos.ticket.renew.jitter":             {"0.05"},
	"sasl.kerberos.ticket.renew.window.factor":      {"0.8"},
	"sasl.oauthbearer.assertion.algorithm":          {"RS256"},
	"sasl.oauthbearer.assertion.claim.exp.seconds":  {"300"},
	"sasl.oauthbearer.assertion.claim.jti.include":  {"false"},
	"sasl.oauthbearer.assertion.claim.nbf.seconds":  {"60"},
	"sasl.oauthbearer.grant.type":                   {"client_credentials"},
	"sasl.oauthbearer.jwt.retriever.class":          {"org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever"},
	"sasl.oauthbearer.metadata.authentication.type": {"none"},
	"sasl.oauthbearer.method":                       {"oidc", "default"},
}

func isNeutral(usual, value string) bool {
	value = strings.ReplaceAll(value, " ", "")
	return slices.ContainsFunc(neutralValues[usual], func(neutral string) bool { return strings.EqualFold(neutral, value) })
}

// ignored has the other settings of Java's client and of librdkafka, so that they can be told from misspellings.
const ignored = `
api.version.fallback.ms api.version.request.timeout.ms auto.commit.enable auto.include.jmx.reporter
batch.num.messages bootstrap.controllers bootstrap.resolve.timeout.ms broker.address.family broker.address.ttl
broker.version.fallback buffer.memory.allocation.strategy builtin.features connections.max.idle.ms
consume.callback.max.messages coordinator.query.interval.ms debug default.api.timeout.ms delivery.report.only.error
enable.auto.offset.store enable.gapless.guarantee enable.partition.eof enable.random.seed
enable.sasl.oauthbearer.unsecure.jwt enabled_events fetch.error.backoff.ms fetch.max.bytes fetch.queue.backoff.ms
interceptor.classes internal.termination.signal internal.throw.on.fetch.stable.offset.unsupported key.deserializer
key.serializer log.connection.close log.queue log.thread.name log_level max.block.ms max.in.flight max.poll.records
message.copy.max.bytes message.send.max.retries metadata.max.idle.ms metadata.recovery.rebootstrap.trigger.ms
metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms offset.store.method
offset.store.path offset.store.sync.interval.ms partitioner.adaptive.partitioning.enable
partitioner.availability.timeout.ms produce.offset.report
queue.buffering.backpressure.threshold queue.buffering.max.messages queued.min.messages queuing.strategy
receive.buffer.bytes receive.message.max.bytes reconnect.backoff.jitter.ms reconnect.backoff.max.ms
reconnect.backoff.ms retry.backoff.max.ms sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin
sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor sasl.login.connect.timeout.ms
sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds
sasl.login.refresh.window.factor sasl.login.refresh.window.jitter sasl.login.retry.backoff.max.ms
sasl.login.retry.backoff.ms sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer
sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer
sasl.oauthbearer.header.urlencode sasl.oauthbearer.jwks.endpoint.refresh.ms
sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms sasl.oauthbearer.jwks.endpoint.retry.backoff.ms
sasl.oauthbearer.jwks.endpoint.url sasl.oauthbearer.jwt.validator.class sasl.oauthbearer.scope.claim.name
sasl.oauthbearer.sub.claim.name send.buffer.bytes share.acknowledgement.mode share.acquire.mode
socket.blocking.max.ms socket.keepalive.enable socket.max.fails socket.nagle.disable socket.receive.buffer.bytes
socket.send.buffer.bytes socket.timeout.ms ssl.client.auth ssl.engine.id ssl.secure.random.implementation
statistics.interval.ms sticky.partitioning.linger.ms topic.blacklist topic.metadata.propagation.max.ms
topic.metadata.refresh.fast.cnt topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.sparse
value.deserializer value.serializer`

// knownNames lists every setting of Kafka's clients that this package has heard of.
func knownNames() []string {
	empty := new(loader)
	loadConfig(empty)
	names := slices.DeleteFunc(empty.asked, func(name string) bool { return strings.HasPrefix(name, "(") })
	names = slices.AppendSeq(append(names, "sasl.jaas.config"), maps.Keys(aliases))
	names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(unsafeToIgnore)), maps.Keys(neutralValues))
	return append(names, strings.Fields(ignored)...)
}

func isAboutSecurity(name string) bool {
	first, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"security", "ssl", "tls", "sasl"}, first)
}

// isCritical reports whether a misspelling of name must be an error, because
// without the setting something is less safe than was meant.
func isCritical(name string) bool {
	return isAboutSecurity(name) || slices.Contains([]string{
		"bootstrap.servers", "acks", "enable.idempotence", "transactional.id", "isolation.level", "auto.offset.reset",
		"group.id", "partitioner", "partitioner.class",
	}, name)
}
