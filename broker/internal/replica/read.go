package replica

import (
	"context"
	"fmt"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/protocol"
)

// The times that have a special meaning in ListOffsets.
const (
	latestOffset   = -1
	earliestOffset = -2
	largestTime    = -3
)

const replayChunk = 1 << 20

// Fetch is a consumer's request for the records of one partition.
type Fetch struct {
	Offset           int64
	LeaderEpoch      int32 // the one the consumer believes current, or AnyEpoch
	LastFetchedEpoch int32 // of the record before Offset, or AnyEpoch
	MaxBytes         int
	AtLeastOne       bool // a whole batch, even if it exceeds MaxBytes
}

// EpochEnd is the offset at which a leader epoch's records end.
type EpochEnd struct {
	Epoch int32
	End   int64
}

// Fetched answers a Fetch. The caller releases Records.
type Fetched struct {
	Records       log.Slice
	HighWatermark int64
	LogStart      int64
	// Diverging is set, in place of Records, if the consumer has read records that this log lacks.
	Diverging *EpochEnd
}

// Read returns committed batches.
func (p *Partition) Read(f Fetch) (Fetched, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(f.LeaderEpoch); err != nil {
		return Fetched{HighWatermark: -1, LogStart: -1}, err
	}
	got := Fetched{LogStart: p.log.StartOffset(), HighWatermark: p.log.HighWatermark()}
	if f.LastFetchedEpoch >= 0 {
		epoch, end := p.log.EndOfEpoch(f.LastFetchedEpoch)
		if end < 0 || f.Offset < got.LogStart {
			return got, protocol.ErrOffsetOutOfRange
		}
		if epoch < f.LastFetchedEpoch || end < f.Offset {
			got.Diverging = &EpochEnd{epoch, end}
			return got, nil
		}
	}
	if f.Offset == got.HighWatermark {
		return got, nil // the common case in a long poll, and it needs no lock on the log
	}
	var err error
	got.Records, err = p.log.Read(f.Offset, got.HighWatermark, f.MaxBytes, f.AtLeastOne)
	return got, err
}

// EndOfEpoch answers OffsetForLeaderEpoch.
func (p *Partition) EndOfEpoch(epoch, currentEpoch int32) (EpochEnd, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(currentEpoch); err != nil {
		return EpochEnd{-1, -1}, err
	}
	found, end := p.log.EndOfEpoch(epoch)
	return EpochEnd{found, end}, nil
}

// OffsetForTime answers ListOffsets, from committed records only.
func (p *Partition) OffsetForTime(millis int64, currentEpoch int32) (log.Found, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(currentEpoch); err != nil {
		return log.Found{}, err
	}
	switch committed := p.log.HighWatermark(); {
	case millis == latestOffset:
		return log.Found{Offset: committed, Time: -1, LeaderEpoch: p.state.LeaderEpoch}, nil
	case millis == earliestOffset:
		start := p.log.StartOffset()
		return log.Found{Offset: start, Time: -1, LeaderEpoch: p.log.EpochAt(start)}, nil
	case millis == largestTime:
		return p.log.LargestTime(committed)
	case millis < 0:
		return log.Found{}, protocol.ErrUnsupportedVersion
	default:
		return p.log.OffsetForTime(millis, committed)
	}
}

// Replay calls visit with each batch from the start of the log to its end,
// committed or not. A batch is valid only during the call.
func (p *Partition) Replay(ctx context.Context, visit func(protocol.Batch) error) error {
	var chunk []byte
	for offset, end := p.log.StartOffset(), p.log.EndOffset(); offset < end; {
		if err := ctx.Err(); err != nil {
			return err
		}
		slice, err := p.log.Read(offset, end, replayChunk, true)
		if err != nil || slice.Len() == 0 {
			return err
		}
		offset = slice.NextOffset()
		chunk, err = slice.AppendTo(chunk[:0])
		slice.Release()
		if err == nil {
			err = eachBatch(chunk, visit)
		}
		if err != nil {
			return fmt.Errorf("replay %s-%d before offset %d: %w", p.id.Topic, p.id.Partition, offset, err)
		}
	}
	return nil
}

func eachBatch(data []byte, visit func(protocol.Batch) error) error {
	for len(data) > 0 {
		batch, rest, err := protocol.NextBatch(data)
		if err != nil {
			return err
		}
		if batch == nil {
			return protocol.ErrCorruptMessage
		}
		if err := visit(batch); err != nil {
			return err
		}
		data = rest
	}
	return nil
}
