package replica

import "time"

// Settings are the broker settings of replication.
type Settings struct {
	MaxLag             time.Duration // MaxLag is replica.lag.time.max.ms.
	FetchWait          time.Duration // FetchWait is replica.fetch.wait.max.ms.
	FetchBackoff       time.Duration // FetchBackoff is replica.fetch.backoff.ms.
	SocketTimeout      time.Duration // SocketTimeout is replica.socket.timeout.ms.
	CheckpointInterval time.Duration // CheckpointInterval is replica.high.watermark.checkpoint.interval.ms.
	FetchBytes         int32         // FetchBytes is replica.fetch.max.bytes.
	FetchResponseBytes int32         // FetchResponseBytes is replica.fetch.response.max.bytes.
	RackAware          bool          // RackAware follows replica.selector.class.
}
