package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	firstBumpingInit   = 3 // This is a version of InitProducerId.
	firstFencedOffsets = 3 // This is a version of TxnOffsetCommit.
	versionFeature     = "transaction.version"
)

const maxGroupCoordinators = 1024

// exchange is one attempt at a request. It returns what the coordinator refused it with, or why there was no answer.
type exchange func(context.Context, *conn.Conn) error

// request repeats an exchange until it succeeds, is refused for good, or ctx ends.
// It also reports whether an attempt that failed may have taken effect, or may yet.
func (t *Transactional) request(ctx context.Context, to *core.Coordinator, try exchange) (inDoubt bool, err error) {
	err = core.Retry{Coordinator: to}.Do(ctx, func(ctx context.Context) error {
		c, err := to.Conn(ctx, t.pool)
		if err == nil {
			err = try(ctx, c)
			inDoubt = inDoubt || leavesDoubt(err)
		}
		if err == nil || ctx.Err() == nil {
			t.noteAttempt(err)
		}
		return err
	})
	return inDoubt, err
}

// leavesDoubt counts even NOT_COORDINATOR, which is also the answer of a
// coordinator that has lost its place after writing the decision.
func leavesDoubt(err error) bool {
	if err == nil || errors.Is(err, conn.ErrNotSent) || errors.Is(err, protocol.ErrConcurrentTransactions) {
		return false
	}
	_, answered := errors.AsType[protocol.Error](err)
	return !answered || core.Retriable(err)
}

// noteAttempt keeps an error that is about to be retried, to explain a wait.
func (t *Transactional) noteAttempt(err error) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	t.trouble = nil
	if err == nil || !core.Retriable(err) {
		return
	}
	t.trouble = err
	if !errors.Is(err, protocol.ErrConcurrentTransactions) {
		t.p.lastErr = err
	}
}

func (t *Transactional) groupCoordinator(group string) *core.Coordinator {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if t.groupCoordinators[group] == nil {
		if len(t.groupCoordinators) >= maxGroupCoordinators {
			clear(t.groupCoordinators)
		}
		t.groupCoordinators[group] = t.p.client.Coordinator(core.OfGroup, group)
	}
	return t.groupCoordinators[group]
}

func (t *Transactional) self() identity {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	return t.identity
}

func refused(c *conn.Conn, req kmsg.Request, code int16) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s to %s: %w", kmsg.NameForKey(req.Key()), c.Addr(), protocol.Error(code))
}

// claimID chooses the protocol, for the producer's life, and gets its first identity.
func (t *Transactional) claimID(ctx context.Context) error {
	_, err := t.request(ctx, t.coordinator, func(ctx context.Context, c *conn.Conn) error {
		end, err := c.Version(kmsg.EndTxn)
		if err != nil {
			return err
		}
		init, err := c.Version(kmsg.InitProducerID)
		t.v2, t.canBumpEpoch = end > lastOlderEnd && c.Feature(versionFeature) >= 2, init >= firstBumpingInit
		return err
	})
	if err != nil {
		return err
	}
	return t.initIdentity(ctx)
}

// initIdentity gets a new epoch. If the producer has one, that must still be current.
func (t *Transactional) initIdentity(ctx context.Context) error {
	self := t.self()
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &t.id, int32(t.timeout.Milliseconds())
	req.ProducerID, req.ProducerEpoch = self.id, self.epoch
	_, err := t.request(ctx, t.coordinator, func(ctx context.Context, c *conn.Conn) error {
		reply, err := c.Do(ctx, req, conn.Options{})
		if err != nil {
			return err
		}
		resp := reply.(*kmsg.InitProducerIDResponse)
		if resp.ErrorCode != 0 {
			return refused(c, req, resp.ErrorCode)
		}
		return t.adopt(c, identity{resp.ProducerID, resp.ProducerEpoch})
	})
	return err
}

func (t *Transactional) adopt(from *conn.Conn, next identity) error {
	if next.id < 0 || next.epoch < 0 {
		return fmt.Errorf("%s: %w: the reply has no producer id", from.Addr(), protocol.ErrMalformed)
	}
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	t.identity = next
	if t.current != nil {
		t.current.nextEpoch = sameEpoch
	}
	return nil
}

func (t *Transactional) endOptions() conn.Options {
	if t.v2 {
		return conn.Options{}
	}
	return conn.Options{MaxVersion: lastOlderEnd}
}

// request is the same as the owner's, for one that must not turn up in a later transaction.
func (tx *Tx) request(ctx context.Context, to *core.Coordinator, try exchange) (inDoubt bool, err error) {
	return tx.owner.request(ctx, to, func(ctx context.Context, c *conn.Conn) error {
		tx.markBegun()
		err := try(ctx, c)
		if leavesDoubt(err) {
			tx.preferNewEpoch()
		}
		return err
	})
}

func (tx *Tx) end(commit bool) (inDoubt bool, err error) {
	t, self := tx.owner, tx.owner.self()
	req := &kmsg.EndTxnRequest{TransactionalID: t.id, ProducerID: self.id, ProducerEpoch: self.epoch, Commit: commit}
	return tx.request(t.p.ctx, tx.owner.coordinator, func(ctx context.Context, c *conn.Conn) error {
		reply, err := c.Do(ctx, req, t.endOptions())
		if err != nil {
			return err
		}
		resp := reply.(*kmsg.EndTxnResponse)
		if resp.ErrorCode != 0 || req.Version <= lastOlderEnd {
			return refused(c, req, resp.ErrorCode)
		}
		return t.adopt(c, identity{resp.ProducerID, resp.ProducerEpoch})
	})
}

// startAddingPartitions has the coordinator told of every partition that has records, for
// all senders at once, and then wakes them. The caller holds the lock.
func (tx *Tx) startAddingPartitions() {
	if tx.adding {
		return
	}
	tx.adders.Add(1)
	tx.adding = tx.owner.p.spawn(tx.addQueuedPartitions)
	if !tx.adding {
		tx.adders.Done()
	}
}

func (tx *Tx) addQueuedPartitions() {
	defer tx.adders.Done()
	p := tx.owner.p
	var parts []*partition
	p.mu.Lock()
	for b := range p.backlogs() {
		if _, part := b.location(); part != nil && !tx.added[part] {
			parts = append(parts, part)
		}
	}
	p.mu.Unlock()

	err := tx.addPartitions(parts)

	p.mu.Lock()
	defer p.mu.Unlock()
	tx.adding = false
	if err != nil {
		tx.startAbort(err)
		return
	}
	for _, part := range parts {
		tx.added[part] = true
	}
	p.wakeSenders()
}

// addPartitions takes partitions that are grouped by topic.
func (tx *Tx) addPartitions(parts []*partition) error {
	if len(parts) == 0 {
		return nil
	}
	self := tx.owner.self()
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: tx.owner.id, ProducerID: self.id, ProducerEpoch: self.epoch}
	for i, part := range parts {
		if i == 0 || part.topic != parts[i-1].topic {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: part.topic.name})
		}
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, part.number)
	}
	_, err := tx.request(tx.ctx, tx.owner.coordinator, func(ctx context.Context, c *conn.Conn) error {
		reply, err := c.Do(ctx, req, conn.Options{})
		if err != nil {
			return err
		}
		var answers partitionErrors
		for _, topic := range reply.(*kmsg.AddPartitionsToTxnResponse).Topics {
			for _, p := range topic.Partitions {
				answers.add(topic.Topic, p.Partition, p.ErrorCode)
			}
		}
		return answers.err(c, req, len(parts))
	})
	return err
}

func (tx *Tx) sendOffsets(g *GroupOffsets) error {
	err := tx.addGroup(g.Group)
	if err == nil {
		err = tx.commitOffsets(g)
	}
	if err != nil {
		return fmt.Errorf("offsets of group %.300q: %w", g.Group, err)
	}
	return nil
}

// addGroup is addPartitions for a group's offsets. Under KIP-890 the broker does it.
func (tx *Tx) addGroup(group string) error {
	t, self := tx.owner, tx.owner.self()
	if t.v2 {
		return nil
	}
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.id, ProducerID: self.id, ProducerEpoch: self.epoch, Group: group}
	_, err := tx.request(tx.ctx, tx.owner.coordinator, func(ctx context.Context, c *conn.Conn) error {
		reply, err := c.Do(ctx, req, conn.Options{})
		if err != nil {
			return err
		}
		return refused(c, req, reply.(*kmsg.AddOffsetsToTxnResponse).ErrorCode)
	})
	return err
}

func (tx *Tx) commitOffsets(g *GroupOffsets) error {
	t := tx.owner
	req := g.request(t.id, t.self())
	var topicGone error
	_, err := tx.request(tx.ctx, t.groupCoordinator(g.Group), func(ctx context.Context, c *conn.Conn) error {
		if version, err := c.Version(kmsg.TxnOffsetCommit); err != nil || version < firstFencedOffsets {
			return fmt.Errorf("%s cannot keep a member that has lost its partitions from committing; exactly-once needs Kafka 2.5 or later: %w",
				c.Addr(), protocol.ErrUnsupportedVersion)
		}
		reply, err := c.Do(ctx, req, t.endOptions())
		if err != nil {
			return err
		}
		var answers partitionErrors
		for _, topic := range reply.(*kmsg.TxnOffsetCommitResponse).Topics {
			for _, p := range topic.Partitions {
				answers.add(topic.Topic, p.Partition, p.ErrorCode)
			}
		}
		err = answers.err(c, req, len(g.Offsets))
		if errors.Is(err, protocol.ErrUnknownTopicID) { // A deleted topic's id never comes back, so retries would only hold readers up.
			t.p.client.RequestRefresh()
			topicGone = err
			return nil
		}
		return err
	})
	return cmp.Or(err, topicGone)
}

func (g *GroupOffsets) request(transactionalID string, self identity) *kmsg.TxnOffsetCommitRequest {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.Group = transactionalID, g.Group
	req.ProducerID, req.ProducerEpoch = self.id, self.epoch
	if g.MemberID != "" {
		req.MemberID, req.Generation = g.MemberID, g.Generation
		if g.InstanceID != "" {
			req.InstanceID = &g.InstanceID
		}
	}
	byTopic := map[string][]kmsg.TxnOffsetCommitRequestTopicPartition{}
	for tp, o := range g.Offsets {
		entry := kmsg.TxnOffsetCommitRequestTopicPartition{Partition: tp.Partition, Offset: o.Offset, LeaderEpoch: -1, Metadata: &o.Metadata}
		if o.HasEpoch {
			entry.LeaderEpoch = o.LeaderEpoch
		}
		byTopic[tp.Topic] = append(byTopic[tp.Topic], entry)
	}
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: topic, TopicID: g.TopicIDs[topic], Partitions: partitions})
	}
	return req
}

// partitionErrors finds, among the partitions of a reply, the error that says most.
type partitionErrors struct {
	answered int
	code     protocol.Error
	where    metadata.TopicPartition
}

func (t *partitionErrors) add(topic string, partition int32, code int16) {
	t.answered++
	next := protocol.Error(code)
	if next == 0 || t.code != 0 && next == protocol.ErrOperationNotAttempted {
		return
	}
	if t.code == 0 || t.code == protocol.ErrOperationNotAttempted || t.code.Retriable() {
		t.code, t.where = next, metadata.TopicPartition{Topic: topic, Partition: partition}
	}
}

func (t *partitionErrors) err(c *conn.Conn, req kmsg.Request, asked int) error {
	switch {
	case t.code != 0:
		return fmt.Errorf("%v: %w", t.where, refused(c, req, int16(t.code)))
	case t.answered < asked:
		return fmt.Errorf("%s: %w: the reply leaves out a partition", c.Addr(), protocol.ErrMalformed)
	}
	return nil
}
