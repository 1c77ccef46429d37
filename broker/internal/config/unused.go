package config

import (
	"math"

	"github.com/ottla/ottla/broker/internal/config/setting"
)

// unusedTable has the settings that Kafka lets tools change on a running broker, and that have no effect here.
// They are checked, stored and described, so that those tools work.
func unusedTable() setting.Table {
	const neverText = "9223372036854775807"
	table := setting.Table{
		setting.List("config.providers", "", new([]string)),
		setting.List("cordoned.log.dirs", "", new([]string)),
		setting.Bool("errors.deadletterqueue.auto.create.topics.enable", "false", new(bool)),
		setting.String("errors.deadletterqueue.topic.name.prefix", "dlq.", new(string)),
		setting.Bool("follower.fetch.last.tiered.offset.enable", "false", new(bool)),
		setting.Int("follower.replication.throttled.rate", neverText, new(int64), 0, maxLong),
		setting.Int("group.consumer.assignment.interval.ms", "1000", new(int), 0, maxInt),
		setting.Bool("group.consumer.assignor.offload.enable", "true", new(bool)),
		setting.Int("group.coordinator.cached.buffer.max.bytes", "1048588", new(int), 524288, maxInt),
		setting.Int("group.share.assignment.interval.ms", "1000", new(int), 0, maxInt),
		setting.Bool("group.share.assignor.offload.enable", "true", new(bool)),
		setting.Int("group.streams.assignment.interval.ms", "1000", new(int), 0, maxInt),
		setting.Bool("group.streams.assignor.offload.enable", "true", new(bool)),
		setting.Int("leader.replication.throttled.rate", neverText, new(int64), 0, maxLong),
		setting.Float("log.cleaner.io.buffer.load.factor", "0.9", new(float64), 0, math.MaxFloat64),
		setting.Int("log.cleaner.io.buffer.size", "524288", new(int), 0, maxInt),
		setting.Float("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308", new(float64), 0, math.MaxFloat64),
		setting.Int("log.cleaner.threads", "1", new(int), 0, maxInt),
		setting.Int("max.connection.creation.rate", "2147483647", new(int), 0, maxInt),
		setting.List("metric.reporters", "", new([]string)),
		setting.Int("num.io.threads", "8", new(int), 1, maxInt),
		setting.Int("num.network.threads", "3", new(int), 1, maxInt),
		setting.Int("num.recovery.threads.per.data.dir", "2", new(int), 1, maxInt),
		setting.Int("num.replica.fetchers", "1", new(int), 1, maxInt),
		setting.String("principal.builder.class", "", new(string)),
		setting.Int("remote.fetch.max.wait.ms", "500", new(int), 1, maxInt),
		setting.Int("remote.list.offsets.request.timeout.ms", "30000", new(int64), 1, maxLong),
		setting.Int("remote.log.index.file.cache.total.size.bytes", "1073741824", new(int64), 1, maxLong),
		setting.Int("remote.log.manager.copier.thread.pool.size", "10", new(int), 1, maxInt),
		setting.Int("remote.log.manager.copy.max.bytes.per.second", neverText, new(int64), 1, maxLong),
		setting.Int("remote.log.manager.expiration.thread.pool.size", "10", new(int), 1, maxInt),
		setting.Int("remote.log.manager.fetch.max.bytes.per.second", neverText, new(int64), 1, maxLong),
		setting.Int("remote.log.manager.follower.thread.pool.size", "2", new(int), 1, maxInt),
		setting.Int("remote.log.reader.threads", "10", new(int), 1, maxInt),
		setting.Int("replica.alter.log.dirs.io.max.bytes.per.second", neverText, new(int64), 0, maxLong),
		setting.String("sasl.kerberos.kinit.cmd", "/usr/bin/kinit", new(string)),
		setting.Int("sasl.kerberos.min.time.before.relogin", "60000", new(int64), 0, maxLong),
		setting.List("sasl.kerberos.principal.to.local.rules", "DEFAULT", new([]string)),
		setting.String("sasl.kerberos.service.name", "", new(string)),
		setting.Float("sasl.kerberos.ticket.renew.jitter", "0.05", new(float64), 0, math.MaxFloat64),
		setting.Float("sasl.kerberos.ticket.renew.window.factor", "0.8", new(float64), 0, math.MaxFloat64),
		setting.Int("sasl.login.refresh.buffer.seconds", "300", new(int), 0, maxInt),
		setting.Int("sasl.login.refresh.min.period.seconds", "60", new(int), 0, maxInt),
		setting.Float("sasl.login.refresh.window.factor", "0.8", new(float64), 0, math.MaxFloat64),
		setting.Float("sasl.login.refresh.window.jitter", "0.05", new(float64), 0, math.MaxFloat64),
		setting.String("sasl.mechanism.inter.broker.protocol", "", new(string)),
		setting.Int("share.coordinator.cached.buffer.max.bytes", "1048588", new(int), 524288, maxInt),
		setting.String("ssl.endpoint.identification.algorithm", "", new(string)),
		setting.String("ssl.engine.factory.class", "", new(string)),
		setting.String("ssl.keymanager.algorithm", "", new(string)),
		setting.String("ssl.protocol", "", new(string)),
		setting.String("ssl.provider", "", new(string)),
		setting.String("ssl.secure.random.implementation", "", new(string)),
		setting.String("ssl.trustmanager.algorithm", "", new(string)),
		setting.Bool("transaction.partition.verification.enable", "true", new(bool)),
	}
	for i, s := range table {
		table[i] = s.WithNoEffect().AsDynamic()
	}
	return table
}
