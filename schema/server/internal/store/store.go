// Package store keeps a registry's contents in one partition of a compacted topic.
//
// Any number of registries may share the topic, and none of them leads. Each
// change is one record, which names the offset that was next when its writer
// decided on it. The record counts only if it lands at exactly that offset, so
// every change that counts was decided on all those before it. A writer whose
// record lands later reads what it missed and decides again. That is why no id
// and no version is given twice, whoever is cut off or killed.
//
// Compaction cannot disturb this. Whether a record counts is told by the record
// alone, and every record has a key of its own, so one that lost never replaces
// one that won. A record is removed by a tombstone for its key, which a writer
// sends once the record has lost, or once later ones have replaced all its
// entries. A removal is an entry too, and stays, so the highest id is never forgotten.
//
// A Store has no goroutine and no connection. Each call reaches the topic through
// its caller's client, so the broker's ACLs decide what that caller may do.
package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/producer"
)

const (
	// maxRecordBytes holds the largest request, even if all its characters have to be escaped.
	maxRecordBytes = 32 << 20
	// maxTombstones and tombstoneTimeout bound what one change spends on removing old records.
	maxTombstones    = 1000
	tombstoneTimeout = 2 * time.Second
)

// Store is a topic and what has been read from it. It is safe for concurrent use.
type Store struct {
	*State
	topic string

	writing core.Lock
	// checked is set once the topic is known to keep its records. The lock above guards it.
	checked bool
}

// New returns a store that has read nothing.
func New(topic string) *Store {
	return &Store{State: newState(), topic: topic, writing: core.NewLock()}
}

// Update stores the change that decide returns, unless that is empty. It calls
// decide with the state up to date, and again whenever another writer came first.
func (s *Store) Update(ctx context.Context, c *Conn, decide func() (Change, error)) error {
	if err := s.writing.Lock(ctx); err != nil {
		return err
	}
	defer s.writing.Unlock()
	w := writer{store: s, conn: c}
	defer w.close(ctx)
	for losses := 0; ; losses++ {
		if err := s.Sync(ctx, c); err != nil {
			return err
		}
		offset := s.nextOffset()
		change, err := decide()
		if err != nil || change.isEmpty() {
			return err
		}
		won, err := w.write(ctx, record{Format: format, Offset: offset, Change: change})
		if err != nil {
			return err
		}
		if won {
			w.removeObsolete(ctx)
			return nil
		}
		// Writers that retried in step could spoil each other's offsets for ever, so the pause is random.
		if err := core.Sleep(ctx, core.BusyDelay(losses)); err != nil {
			return err
		}
	}
}

// grows reports whether a change adds a version, or settings for a subject that has none. Any other may be needed to make room.
func (s *Store) grows(c Change) bool {
	isUnused := func(settings Settings) bool {
		return settings.Subject != "" && len(s.Versions(settings.Subject)) == 0
	}
	return slices.ContainsFunc(c.Versions, Version.isLive) || slices.ContainsFunc(c.Settings, isUnused)
}

// writer sends the records of one call of Update.
type writer struct {
	store    *Store
	conn     *Conn
	producer *producer.Producer // It is nil until the first record.
}

func (w *writer) open(ctx context.Context) (err error) {
	if w.producer != nil {
		return nil
	}
	if !w.store.checked {
		if err := w.store.prepareTopic(ctx, w.conn); err != nil {
			return err
		}
		if err := w.store.Sync(ctx, w.conn); err != nil { // This learns the id of a topic that is new.
			return err
		}
		w.store.checked = true
	}
	w.producer, err = producer.New(w.conn.client, producer.Config{
		DisableTopicCreation: true, MaxRecordBytes: maxRecordBytes, BufferBytes: 2 * maxRecordBytes,
	})
	return err
}

func (w *writer) close(ctx context.Context) {
	if w.producer == nil {
		return
	}
	// Whatever is still queued has been reported as failed, or is a tombstone that can be sent again.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = w.producer.Close(ended)
}

// write reports whether r landed at the offset that it names.
func (w *writer) write(ctx context.Context, r record) (won bool, err error) {
	value, err := json.Marshal(r)
	if err != nil {
		return false, err
	}
	if w.store.grows(r.Change) && w.store.size()+len(value) > MaxBytes {
		return false, ErrFull
	}
	if err := w.open(ctx); err != nil {
		return false, err
	}
	key := rand.Text()
	receipt, err := w.producer.SendTo(ctx, 0, ottla.Record{Topic: w.store.topic, Key: []byte(key), Value: value})
	if err != nil || receipt.Offset != r.Offset {
		return false, err
	}
	// A new leader's high watermark can lag for a moment, so a fetch might not bring the record yet.
	return true, w.store.apply(receipt.Offset, key, value)
}

// removeObsolete lets compaction drop the records that no longer matter. After a failure the next change tries again.
func (w *writer) removeObsolete(ctx context.Context) {
	var tombstones []ottla.Record
	for _, key := range w.store.obsoleteKeys(maxTombstones) {
		tombstones = append(tombstones, ottla.Record{Topic: w.store.topic, Key: []byte(key)})
	}
	if len(tombstones) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, tombstoneTimeout)
	defer cancel()
	_, _ = w.producer.SendAll(ctx, tombstones...)
}

// MaxBytes bounds the records that a store holds, and so its memory.
const MaxBytes = 256 << 20

// ErrFull refuses a change that adds to the registry. Deletions are still taken.
var ErrFull = fmt.Errorf("the registry holds %d MiB, which is its limit; delete schemas permanently to make room", MaxBytes>>20)
