package replica

import "time"

// Settings are the broker settings of replication.
type Settings struct {
	MaxLag             time.Duration // replica.lag.time.max.ms
	FetchWait          time.Duration // replica.fetch.wait.max.ms
	FetchBackoff       time.Duration // replica.fetch.backoff.ms
	SocketTimeout      time.Duration // replica.socket.timeout.ms
	CheckpointInterval time.Duration // replica.high.watermark.checkpoint.interval.ms
	FetchBytes         int32         // replica.fetch.max.bytes
	FetchResponseBytes int32         // replica.fetch.response.max.bytes
	RackAware          bool          // replica.selector.class
}
