package log

import (
	"errors"
	"time"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Appended says where a batch lies in the log.
type Appended struct {
	BaseOffset, LastOffset int64
	LogAppendTime          int64 // -1 unless the topic stamps records
	Duplicate              bool  // the batch was there already, and nothing was written
}

// Append checks one batch from a producer and adds it to the log as its leader.
// It patches data in place, and does not keep it. If flush.messages is reached,
// the log is synced before it returns. Every error is an *Error.
func (l *Log) Append(data []byte, leaderEpoch int32) (Appended, error) {
	return l.AppendWithTicket(data, leaderEpoch, nil)
}

// AppendWithTicket is Append for a batch that may be transactional. The ticket must be of that batch's producer.
func (l *Log) AppendWithTicket(data []byte, leaderEpoch int32, ticket *Ticket) (Appended, error) {
	config, now := l.config.Load(), time.Now().UnixMilli()
	batch, header, err := l.env.admit(data, config, now)
	if err != nil {
		return Appended{}, err
	}
	if header.Attributes.Has(wire.Transactional) != (ticket != nil) {
		return Appended{}, refuse(protocol.ErrTransactionalIDAuthorizationFailed, "a transactional batch must come in a request with a transactional id")
	}
	header.LeaderEpoch = leaderEpoch
	result, err := l.appendChecked(batch, &header, ticket, config, now)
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

// checkLeader needs mu.
func (l *Log) checkLeader(epoch int32) error {
	if latest := l.epochs.latest(); l.unusable == nil && epoch < latest {
		return refuse(protocol.ErrNotLeaderOrFollower, "the leader's epoch is %d, but the log has reached epoch %d", epoch, latest)
	}
	return l.unusable
}

func (l *Log) appendChecked(batch wire.Batch, h *wire.BatchHeader, ticket *Ticket, config *Config, now int64) (Appended, error) {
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
	if err := l.producers.checkTransaction(h, ticket); err != nil {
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
		l.updateUnstable()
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
		l.setAborts(append(l.aborts, *aborted))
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
	if err := l.loadIndex(l.active()); err != nil {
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
// Until then a marker tells a later start that the old one may be torn, even
// if it ends neatly between two batches. The caller holds mu.
func (l *Log) roll() error {
	base := l.end.Load()
	needsMarker := l.flushed.Load() < base || l.active().writes.pending()
	if needsMarker {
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
	l.active().hasMarker = needsMarker
	l.scheduleSnapshot()
	return nil
}
