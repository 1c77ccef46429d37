package share

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/protocol"
)

// This file has the goroutine of a partition. Each write has the whole state, so changes
// that come during one share the next, and a write that fails is made up for by any later one.

var storePause = backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

// These are the times that ask for the two ends of a log.
const (
	latestTime   = -1
	earliestTime = -2
)

// run returns why the partition must be closed.
func (p *partition) run(ctx context.Context) error {
	var stateEpoch int32
	err := p.retry(ctx, func() (err error) {
		stateEpoch, err = p.load(ctx)
		return err
	})
	for err == nil && !p.manager.dropIfUnused(p) {
		select {
		case <-p.pending:
			err = p.retry(ctx, func() error { return p.store(ctx, stateEpoch) })
		case <-ctx.Done():
			err = errTermEnded
		}
	}
	return err
}

// retry waits for a coordinator that is away, or for a new leader to learn where its log ends.
func (p *partition) retry(ctx context.Context, attempt func() error) error {
	for failures := 0; ; failures++ {
		err := attempt()
		code, _ := errors.AsType[protocol.Error](err)
		switch code {
		case protocol.ErrNotCoordinator, protocol.ErrCoordinatorNotAvailable, protocol.ErrCoordinatorLoadInProgress, protocol.ErrOffsetNotAvailable:
		default:
			return err
		}
		if p.manager.dropIfUnused(p) {
			return errTermEnded
		}
		pause := time.NewTimer(storePause.Delay(failures))
		select {
		case <-pause.C:
		case <-ctx.Done():
			pause.Stop()
			return errTermEnded
		}
	}
}

// load reads the stored state, and begins to serve it.
func (p *partition) load(ctx context.Context) (stateEpoch int32, err error) {
	req := &kmsg.ReadShareGroupStateRequest{GroupID: p.group.id, Topics: []kmsg.ReadShareGroupStateRequestTopic{{
		TopicID: p.key.Topic, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{Partition: p.key.Partition, LeaderEpoch: p.epoch}},
	}}}
	resp := p.manager.AskCoordinator(ctx, p.group.id, req).(*kmsg.ReadShareGroupStateResponse)
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, protocol.ErrCoordinatorNotAvailable
	}
	state := resp.Topics[0].Partitions[0]
	switch code := protocol.Error(state.ErrorCode); code {
	case 0:
	case protocol.ErrFencedLeaderEpoch:
		return 0, fmt.Errorf("a later leader has the share-partition: %w", protocol.ErrNotLeaderOrFollower)
	case protocol.ErrGroupIDNotFound:
		return 0, fmt.Errorf("no member of a share group of that name has subscribed to the partition: %w", protocol.ErrUnknownTopicOrPartition)
	default:
		return 0, code
	}
	loaded := window{start: state.StartOffset, end: state.StartOffset}
	for _, batch := range state.StateBatches {
		s := span{batch.FirstOffset, batch.LastOffset, delivery{count: batch.DeliveryCount}}
		if batch.DeliveryState != coordinator.StateAvailable {
			s.delivery = delivery{state: finished}
		}
		loaded.spans, loaded.end = append(loaded.spans, s), s.last+1
	}
	if state.StartOffset < 0 {
		loaded.start, err = p.findStart()
		loaded.end = loaded.start
	} else {
		err = p.cutLostRecords(&loaded, resp)
	}
	if err == nil { // This is stored before anything is handed out, or the next leader could choose a later start.
		err = p.write(ctx, state.StateEpoch, firstVersion, loaded.start, loaded.stateBatches())
	}
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == loading {
		p.phase, p.window = serving, loaded
		p.version, p.stored = firstVersion, firstVersion
		p.wakeTargets()
	}
	return state.StateEpoch, nil
}

// firstVersion is that of a partition which has just been loaded.
const firstVersion = 1

// cutLostRecords forgets what an earlier leader delivered and this log lacks, as after an unclean
// election or a loss of power. Other records have those offsets now, and must not count as finished.
func (p *partition) cutLostRecords(w *window, resp *kmsg.ReadShareGroupStateResponse) error {
	writer := int32(-1)
	resp.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == coordinator.LeaderEpochTag && len(value) == 4 {
			writer = int32(binary.BigEndian.Uint32(value))
		}
	})
	kept, err := p.log.EndOfEpoch(writer, p.epoch)
	if err == nil && kept.End >= 0 && kept.End < w.end {
		p.manager.Logger.Warn("the log has lost records that a share group was given; it goes back to where they were",
			"group", p.group.id, "topic", p.topic, "partition", p.key.Partition, "from", w.end, "to", kept.End)
		w.cut(kept.End)
	}
	return err
}

// findStart applies share.auto.offset.reset.
func (p *partition) findStart() (int64, error) {
	settings := p.manager.Settings(p.group.id)
	at := int64(latestTime)
	if settings.Reset.Earliest {
		at = earliestTime
	} else if settings.Reset.Age > 0 {
		at = max(0, time.Now().Add(-settings.Reset.Age).UnixMilli())
	} else if p.firstEnd >= 0 {
		return p.firstEnd, nil
	}
	end, err := p.log.OffsetForTime(latestTime, p.epoch, settings.ReadCommitted)
	if err != nil {
		return 0, err
	}
	found, err := p.log.OffsetForTime(at, p.epoch, settings.ReadCommitted)
	if at == latestTime || found.Offset < 0 {
		return end.Offset, err
	}
	return found.Offset, err
}

type stateBatch = kmsg.WriteShareGroupStateRequestTopicPartitionStateBatch

// store writes the latest version, unless that is stored.
func (p *partition) store(ctx context.Context, stateEpoch int32) error {
	p.mu.Lock()
	version, start := p.version, p.window.start
	isStored, batches := p.stored == version, p.window.stateBatches()
	p.mu.Unlock()
	if isStored {
		return nil
	}
	if err := p.write(ctx, stateEpoch, version, start, batches); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stored < p.awaited {
		p.wakeTargets()
	}
	p.stored = version
	p.announce()
	return nil
}

// stateBatches returns what is stored of the spans. As on Kafka, a delivery that is under way is not: a new leader does not count it.
func (w *window) stateBatches() (batches []stateBatch) {
	for _, s := range w.spans {
		batch := stateBatch{FirstOffset: s.first, LastOffset: s.last, DeliveryState: coordinator.StateAvailable, DeliveryCount: s.count}
		switch s.state {
		case acquired:
			batch.DeliveryCount--
		case finished:
			batch.DeliveryState = coordinator.StateFinished
		}
		if n := len(batches); n > 0 && batches[n-1].DeliveryState == batch.DeliveryState && batches[n-1].DeliveryCount == batch.DeliveryCount {
			batches[n-1].LastOffset = s.last
		} else {
			batches = append(batches, batch)
		}
	}
	return batches
}

func (p *partition) write(ctx context.Context, stateEpoch int32, version, start int64, batches []stateBatch) error {
	req := &kmsg.WriteShareGroupStateRequest{GroupID: p.group.id, Topics: []kmsg.WriteShareGroupStateRequestTopic{{
		TopicID: p.key.Topic, Partitions: []kmsg.WriteShareGroupStateRequestTopicPartition{{
			Partition: p.key.Partition, StateEpoch: stateEpoch, LeaderEpoch: p.epoch, StartOffset: start, StateBatches: batches,
		}},
	}}}
	req.UnknownTags.Set(coordinator.SequenceTag, binary.BigEndian.AppendUint64(nil, uint64(version)))
	resp := p.manager.AskCoordinator(ctx, p.group.id, req).(*kmsg.WriteShareGroupStateResponse)
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return protocol.ErrCoordinatorNotAvailable
	}
	switch code := protocol.Error(resp.Topics[0].Partitions[0].ErrorCode); code {
	case 0:
		return nil
	case protocol.ErrFencedStateEpoch, protocol.ErrFencedLeaderEpoch, protocol.ErrGroupIDNotFound:
		return errReplaced
	default:
		return code
	}
}
