package log

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Appended says where a batch lies in the log.
type Appended struct {
	BaseOffset, LastOffset int64
	LogAppendTime          int64 // LogAppendTime is -1 unless the topic stamps records.
	Duplicate              bool  // The batch was there already, and nothing was written.
}

// Append checks one batch from a producer and adds it to the log as its leader.
// It patches data in place, and does not keep it. If flush.messages is reached,
// the log is synced before it returns. Every error is an *Error.
func (l *Log) Append(data []byte, leaderEpoch int32) (Appended, error) {
	return l.AppendVerified(data, leaderEpoch, nil)
}

// AppendVerified is Append for a batch that may be transactional. The verification must be of that batch's producer.
func (l *Log) AppendVerified(data []byte, leaderEpoch int32, verification *Verification) (Appended, error) {
	config, now := l.config.Load(), time.Now().UnixMilli()
	batch, header, err := l.env.admit(data, config, now)
	if err != nil {
		return Appended{}, err
	}
	if header.Attributes.Has(wire.Transactional) != (verification != nil) {
		return Appended{}, refuse(protocol.ErrTransactionalIDAuthorizationFailed, "a transactional batch must come in a request with a transactional id")
	}
	header.LeaderEpoch = leaderEpoch
	result, err := l.appendChecked(batch, &header, verification, config, now)
	if err != nil {
		return result, err
	}
	return result, l.flushIfDue(result, config)
}

func (l *Log) flushIfDue(last Appended, config *Config) error {
	if last.LastOffset+1-l.flushed.Load() < config.FlushMessages {
		return nil
	}
	return l.flushTo(last.LastOffset + 1)
}

// checkLeader refuses a leader whose epoch has passed. The caller holds mu.
func (l *Log) checkLeader(epoch int32) error {
	if latest := l.epochs.latest(); l.unusable == nil && epoch < latest {
		return refuse(protocol.ErrNotLeaderOrFollower, "the leader's epoch is %d, but the log has reached epoch %d", epoch, latest)
	}
	return l.unusable
}

func (l *Log) appendChecked(batch wire.Batch, h *wire.BatchHeader, verification *Verification, config *Config, now int64) (Appended, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkLeader(h.LeaderEpoch); err != nil {
		return Appended{}, err
	}
	original, err := l.producers.check(h)
	if err != nil {
		return Appended{}, err
	}
	if original != nil {
		return config.appended(original.lastOffset-int64(original.offsetDelta), original.lastOffset, original.time, true), nil
	}
	if err := l.producers.checkTransaction(h, verification); err != nil {
		return Appended{}, err
	}
	return l.place(batch, h, config, now)
}

// place adds a batch at the log's end. The caller holds mu.
func (l *Log) place(batch wire.Batch, h *wire.BatchHeader, config *Config, now int64) (Appended, error) {
	h.BaseOffset = l.end.Load()
	batch.Place(h.BaseOffset, h.LeaderEpoch)
	if err := l.add(batch, h, config, now); err != nil {
		return Appended{}, err
	}
	return config.appended(h.BaseOffset, h.LastOffset(), now, false), nil
}

// add writes a batch that has its offsets, and accounts for it. The caller holds mu.
func (l *Log) add(batch wire.Batch, h *wire.BatchHeader, config *Config, now int64) (err error) {
	var marker *Marker
	if h.Attributes.Has(wire.Control) {
		marker, err = ReadMarker(batch)
		if err != nil {
			return refusalOf(err)
		}
	}
	if err := l.write(batch, h, config, now); err != nil {
		return l.writeFailed(err)
	}
	l.observe(h, marker, now)
	if isTransactional(h) {
		l.updateFirstUnstable()
	}
	l.epochs.begin(h.LeaderEpoch, h.BaseOffset)
	l.unsnapshotted += int64(len(batch))
	l.appended = true
	l.end.Store(h.LastOffset() + 1)
	l.setFlushTimer(config)
	return nil
}

// observe accounts for a batch, and its marker if it has one, in the producers and the aborts.
func (l *Log) observe(h *wire.BatchHeader, marker *Marker, now int64) {
	if aborted := l.producers.observe(h, marker, now); aborted != nil {
		l.aborts.set(append(l.aborts.list, *aborted))
	}
}

func (c *Config) appended(base, last, time int64, duplicate bool) Appended {
	if !c.LogAppendTime {
		time = noTime
	}
	return Appended{BaseOffset: base, LastOffset: last, LogAppendTime: time, Duplicate: duplicate}
}

// write puts a batch at the end of the log, or leaves the log as it was.
func (l *Log) write(batch wire.Batch, h *wire.BatchHeader, config *Config, now int64) error {
	if err := l.active().loadIndex(l.indexInterval()); err != nil {
		return err
	}
	if !l.active().canTake(h, len(batch), config, now) {
		if err := l.roll(); err != nil {
			return err
		}
	}
	s := l.active()
	file, err := s.file.acquire()
	if err != nil {
		return err
	}
	defer s.file.release()
	s.writes.made++
	if _, err := file.WriteAt(batch, s.size); err != nil {
		if undoErr := file.Truncate(s.size); undoErr != nil {
			return l.fail(errors.Join(err, undoErr))
		}
		return err
	}
	s.observe(h, s.size, config.IndexIntervalBytes)
	s.size += int64(len(batch))
	return nil
}

// roll starts a new segment, and leaves syncing the old one to the background.
// Until then an .unflushed file tells a later start that the old one may be torn, even
// if it ends neatly between two batches. The caller holds mu.
func (l *Log) roll() error {
	base := l.end.Load()
	unflushed := l.flushed.Load() < base || l.active().writes.pending()
	if unflushed {
		if err := vfs.WriteFile(l.env.FS, l.dir.offsetPath(base, unflushedSuffix), nil); err != nil {
			return err
		}
		if err := l.dir.sync(); err != nil {
			return err
		}
	}
	if err := l.addSegment(base); err != nil {
		return err
	}
	l.active().followsUnflushed = unflushed
	l.scheduleSnapshot()
	return nil
}

// renameForeign moves aside a foreign file that has the name of a segment about to be made. The caller holds mu.
func (l *Log) renameForeign(base int64) error {
	i := slices.Index(l.foreign, base)
	if i < 0 {
		return nil
	}
	path := l.dir.offsetPath(base, logSuffix)
	l.dir.logger().Warn("renaming a file that is not part of the log, as a new segment needs its name", "file", path, "to", path+straySuffix)
	if err := ignoreMissing(l.env.FS.Rename(path, path+straySuffix)); err != nil {
		return err
	}
	l.foreign = slices.Delete(l.foreign, i, i+1)
	return nil
}

// addSegment starts an empty segment. The .log comes last, so that a failure
// leaves only files that loading ignores. The caller holds mu.
func (l *Log) addSegment(base int64) error {
	if err := l.renameForeign(base); err != nil {
		return err
	}
	for _, suffix := range [...]string{indexSuffix, timeIndexSuffix, logSuffix} {
		if err := vfs.WriteFile(l.env.FS, l.dir.offsetPath(base, suffix), nil); err != nil {
			return err
		}
	}
	s := newSegment(l.dir, base)
	s.index.filesMatch = true
	l.segments = append(l.segments, s)
	l.dirChanges.made++
	return nil
}

// AppendAsFollower adds batches from the partition's leader as they are, and obeys
// flush.messages. Their offsets may have gaps, which compaction leaves.
//
// It stops at a batch that is cut short or newer than leaderEpoch: a deposed
// leader's file can be truncated and written again while it is being sent.
func (l *Log) AppendAsFollower(data []byte, leaderEpoch int32) error {
	config := l.config.Load()
	err := l.appendReplicated(data, leaderEpoch, config)
	// The sync follows a failure too, as the next fetch acknowledges the batches before it.
	if end := l.end.Load(); end-l.flushed.Load() >= config.FlushMessages {
		err = cmp.Or(l.flushTo(end), err)
	}
	return err
}

func (l *Log) appendReplicated(data []byte, leaderEpoch int32, config *Config) error {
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
		if err := l.appendReplicatedBatch(batch, config, now); err != nil {
			return err
		}
		data = rest
	}
}

func (l *Log) appendReplicatedBatch(batch wire.Batch, config *Config, now int64) error {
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
	l.epochs = l.epochs.below(end) // An epoch in which this node led, and wrote nothing, may be newer than the batch.
	return l.add(batch, &h, config, now)
}

// StartVerification returns one that is Open, or else holds if the coordinator vouches for the write afterwards.
// The sequence is -1 for a write that has none.
func (l *Log) StartVerification(producerID int64, epoch int16, sequence int32) Verification {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.producers.byID[producerID]
	if p == nil {
		if sequence >= 0 {
			l.producers.noteSequence(producerID, lowestSequence{epoch, sequence, time.Now().UnixMilli()})
		}
		return Verification{}
	}
	return Verification{Open: p.transactionStart >= 0 && p.epoch == epoch, markerCount: p.markerCount}
}

// CheckVerification reports whether a producer may write with a verification now.
func (l *Log) CheckVerification(producerID int64, epoch int16, verification Verification) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return l.unusable
	}
	return l.producers.byID[producerID].checkVerification(producerID, epoch, verification)
}

// AdmitMarker checks a marker that the caller is about to append with AppendFromCoordinator.
func (l *Log) AdmitMarker(m Marker) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.admitMarker(&m)
}

// AppendMarker checks a marker and appends it.
func (l *Log) AppendMarker(m Marker, leaderEpoch int32) (Appended, error) {
	return l.appendUnvalidated(m.Batch(time.Now().UnixMilli()), leaderEpoch, &m)
}

// AppendFromCoordinator appends a transactional batch that the broker has made, without a look at its producer.
// The caller has used CheckVerification or AdmitMarker, and is the log's only writer.
func (l *Log) AppendFromCoordinator(batch wire.Batch, leaderEpoch int32) (Appended, error) {
	return l.appendUnvalidated(batch, leaderEpoch, nil)
}

func (l *Log) appendUnvalidated(batch wire.Batch, leaderEpoch int32, unchecked *Marker) (Appended, error) {
	config, h := l.config.Load(), batch.Header()
	h.LeaderEpoch = leaderEpoch
	l.mu.Lock()
	err := l.checkLeader(leaderEpoch)
	if err == nil && unchecked != nil {
		err = l.producers.admitMarker(unchecked)
	}
	var result Appended
	if err == nil {
		result, err = l.place(batch, &h, config, time.Now().UnixMilli())
	}
	l.mu.Unlock()
	if err != nil {
		return result, err
	}
	return result, l.flushIfDue(result, config)
}

// updateFirstUnstable must follow every change to the open transactions, before the log's end shows it. The caller holds mu.
func (l *Log) updateFirstUnstable() {
	ps, committed := &l.producers, l.highWatermark.Load()
	for len(ps.unreplicated) > 0 && ps.unreplicated[0].offset < committed {
		ps.unreplicated = ps.unreplicated[1:]
	}
	switch {
	case len(ps.unreplicated) > 0:
		l.firstUnstable.Store(ps.unreplicated[0].firstUnstable)
	case len(ps.open) > 0:
		l.firstUnstable.Store(ps.open[0])
	default:
		l.firstUnstable.Store(never)
	}
}

// BeginEpoch records that a leader epoch starts at the log's end.
func (l *Log) BeginEpoch(epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epochs.begin(epoch, l.end.Load())
}
