package log

import (
	"cmp"
	"math"
	"time"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// AppendCopies adds batches from the partition's leader as they are, and obeys
// flush.messages. Their offsets may have gaps, which compaction leaves.
//
// It stops at a batch that is cut short or newer than leaderEpoch: a deposed
// leader's file can be truncated and written again while it is being sent.
func (l *Log) AppendCopies(data []byte, leaderEpoch int32) error {
	config := l.config.Load()
	err := l.appendCopies(data, leaderEpoch, config)
	// Also after a failure, as the next fetch acknowledges the batches before it.
	if end := l.end.Load(); end-l.flushed.Load() >= config.FlushMessages {
		err = cmp.Or(l.flushTo(end), err)
	}
	return err
}

func (l *Log) appendCopies(data []byte, leaderEpoch int32, config *Config) error {
	for now := time.Now().UnixMilli(); ; {
		batch, rest, err := wire.NextBatch(data)
		if err != nil {
			return refusalOf(err)
		}
		if batch == nil || batch.Header().LeaderEpoch > leaderEpoch {
			return nil
		}
		if err := batch.CheckCRC(); err != nil {
			return refusalOf(err)
		}
		if err := l.appendCopy(batch, config, now); err != nil {
			return err
		}
		data = rest
	}
}

func (l *Log) appendCopy(batch wire.Batch, config *Config, now int64) error {
	h := batch.Header()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return l.unusable
	}
	end := l.end.Load()
	if h.BaseOffset < end || h.LastOffsetDelta < 0 || h.BaseOffset-end > int64(math.MaxInt32-h.LastOffsetDelta) {
		return refuse(protocol.ErrCorruptMessage, "the leader sent the offsets %d to %d where %d comes next", h.BaseOffset, h.LastOffset(), end)
	}
	l.epochs = l.epochs.below(end) // one in which this node led, and wrote nothing, may be newer than the batch
	return l.add(batch, &h, config, now)
}

// LastRecordEpoch returns the leader epoch of the log's last batch, or -1 if it has none.
func (l *Log) LastRecordEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.below(l.end.Load()).latest()
}

// FollowStart raises the log's start to the leader's, as far as the high watermark.
// Like DeleteBefore's, the start survives a restart only once it is in the checkpoint.
func (l *Log) FollowStart(offset int64) (moved bool, err error) {
	offset = min(offset, l.highWatermark.Load())
	if offset <= l.start.Load() {
		return false, nil
	}
	if err := l.flushTo(offset); err != nil {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.raiseStart(offset)
	return true, l.unusable
}
