package differential_test

import "regexp"

type difference struct {
	subject string // the first cell of its row in docs/compatibility.md, which gives the reason
	pattern *regexp.Regexp
	seen    bool
}

type differences []*difference

func (known differences) excuses(line string) bool {
	for _, d := range known {
		if d.pattern.MatchString(line) {
			d.seen = true
			return true
		}
	}
	return false
}

// knownDifferences matches the lines that the test would otherwise report.
func knownDifferences() (known differences) {
	add := func(subject string, patterns ...string) {
		for _, pattern := range patterns {
			known = append(known, &difference{subject: subject, pattern: regexp.MustCompile("^" + pattern)})
		}
	}
	add("APIs and features",
		`ApiVersions v\d, [^:]*: (ApiKeys|SupportedFeatures|FinalizedFeatures)\[.*\] is .* on Kafka and absent here`,
		`ApiVersions v\d, good: (FinalizedFeaturesEpoch|SupportedFeatures\[(group|transaction).version\])`,
		`ApiVersions v\d, good: \w+Features\[share.version\]`)
	add("The sources of two settings",
		`(CreateTopics|DescribeConfigs) v\d, .*Configs\[min.insync.replicas\].Source`,
		`\w+Configs v\d, .*Configs\[retention.ms\].ConfigSynonyms(\[log.retention.ms\] is absent| is null) on Kafka`)
	add("A broker setting that does not exist", `\w*AlterConfigs v\d, a node's unknown setting: .*ErrorCode is success on Kafka and INVALID_REQUEST here`)
	add("A topic created on first use", `Metadata v\d+, created on first use: `)
	add("A topic without partitions in a request or a reply",
		`\w+ v\d+, no partitions: Topics is null on Kafka`,
		`ElectLeaders v\d, (no partitions|null for topics): Topics is .* on Kafka and null here`)
	add("Growing an internal topic", `CreatePartitions v\d, an internal topic: .*ErrorCode is success on Kafka and INVALID_REQUEST here`)
	add("A fetch limit that falls within a batch", `Fetch v\d+, a limit within the second batch: .*RecordBatches is .* and part of a batch`)
	add("A batch that cannot be decoded",
		`Produce v\d+, (an unknown codec|bytes that are not gzip|offsets out of order): .*ErrorCode is UNKNOWN_SERVER_ERROR on Kafka and INVALID_RECORD here`,
		`Produce v\d+, offsets out of order: .*ErrorRecords is null on Kafka`)
	add("The details of a refused or repeated batch",
		`(Produce|AddPartitionsToTxn) v\d+, .*LogStartOffset is 0 on Kafka and -1 here`,
		`Produce v\d+, repeated sequence: .*LogAppendTime is <some> on Kafka and -1 here`)
	add("A constant that is undefined or out of place",
		`Fetch v\d+, unknown isolation level: (ErrorCode|Topics is null|.*ErrorCode is UNKNOWN_SERVER_ERROR on Kafka and INVALID_REQUEST here)`,
		`\w+ACLs v\d, an unknown [a-z ]+:  is a closed connection on Kafka and .*INVALID_REQUEST`,
		`CreateACLs v\d, (any \w+|a pattern to match): .*ErrorCode is UNKNOWN_SERVER_ERROR on Kafka and INVALID_REQUEST here`,
		`IncrementalAlterConfigs v\d, an unknown operation: .*ErrorCode is UNKNOWN_SERVER_ERROR on Kafka and INVALID_REQUEST here`)
	add("A group or an offset named twice", `(OffsetFetch|DescribeGroups|ConsumerGroupDescribe|DeleteGroups) v\d+, twice: .* again\] is .* on Kafka and absent here`)
	add("A share group's epochs", `ShareGroup(Heartbeat|Describe) v1, [^:]*: .*Epoch is (3 on Kafka and 2|4 on Kafka and 3) here`)
	add("An unknown topic id in a share session",
		`Share(Fetch|Acknowledge) v\d, unknown topic: (ErrorCode is UNKNOWN_SERVER_ERROR|AcquisitionLockTimeoutMillis is 0|Topics is null) on Kafka`)
	add("A ShareAcknowledge that acknowledges nothing", `ShareAcknowledge v\d, nothing: Topics is null on Kafka`)
	add("A request out of turn in a login",
		`SASLAuthenticate v\d, before the handshake:  is a closed connection on Kafka and .*ILLEGAL_SASL_STATE`,
		`SASLHandshake v1, a request after good:  is .*ILLEGAL_SASL_STATE.* on Kafka and a closed connection here`)
	return known
}
