package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// transact runs work in a transaction, and commits with it the progress that work returns.
func (c *committer) transact(ctx context.Context, p *producer.Transactional, work func(context.Context, *producer.Tx) (map[*tenure]commit, error)) error {
	var commits map[*tenure]commit
	var offsets map[*tenure]ottla.Offset
	var ids topicIDs
	report := func(error) {}
	err := p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) (err error) {
		commits, err = work(ctx, tx)
		if err != nil || len(commits) == 0 {
			return err
		}
		_, report = c.observer.startCommitReport(ctx, commits)
		offsets, ids = c.encode(commits)
		return c.addOffsets(tx, offsets, ids)
	})
	report(err)
	switch {
	case err == nil:
		c.noteCommitted(commits, nil)
	case errors.Is(err, producer.ErrOutcomeUnknown):
		maps.DeleteFunc(commits, func(t *tenure, sent commit) bool { return t.SoughtSince(sent.version) }) // those go where the user said
		c.restart(slices.Collect(maps.Keys(commits)))
	case errors.Is(err, protocol.ErrUnknownTopicID) && c.anyDeleted(ctx, ids):
		return fmt.Errorf("%w: %w", errTopicGone, err)
	default:
		for t, sent := range offsets {
			c.shorten(commits[t], sent, err)
		}
	}
	return err
}

// anyDeleted asks the cluster whether one of the topics is gone, or has been replaced by another of its name.
func (c *committer) anyDeleted(ctx context.Context, ids topicIDs) bool {
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	cluster, err := c.client.Refresh(ctx)
	if err != nil {
		return false
	}
	for topic, id := range ids {
		if now, _ := cluster.TopicID(topic); now != id {
			return true
		}
	}
	return false
}

// addOffsets names the member's generation, so that the group refuses the offsets if it
// has moved on. That is read first: a partition which is still held afterwards was held in it.
func (c *committer) addOffsets(tx *producer.Tx, offsets map[*tenure]ottla.Offset, ids topicIDs) error {
	status := c.currentMember().Status()
	read := producer.GroupOffsets{Group: c.cfg.Group, Offsets: make(map[metadata.TopicPartition]ottla.Offset, len(offsets)), TopicIDs: ids}
	for t, o := range offsets {
		if t.grant != 0 {
			read.MemberID = status.MemberID
			read.Generation = status.Generation
			read.InstanceID = c.cfg.Membership.InstanceID
			if status.MemberID == "" || t.Lost() || t.ended.Load() {
				return &Error{t.TopicPartition, noOffset, ErrNotOwned}
			}
		}
		read.Offsets[t.TopicPartition] = o
	}
	return tx.AddOffsets(read)
}
