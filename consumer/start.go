package consumer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// startFromCommitted starts each tenure at its committed offset, or else at its
// fallback. It works in the background, so that other partitions are not held up.
func (c *committer) startFromCommitted(fallbacks map[*tenure]Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(fallbacks) == 0 {
		return
	}
	c.loaders.Go(func() {
		pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
		// A call retries by itself, so it is cut short for its trouble to be reported.
		patience := backoff.Backoff{Min: 2 * time.Second, Max: max(c.client.RequestTimeout(), time.Minute)}
		for attempt := 0; ; attempt++ {
			c.loadOnce(fallbacks, patience.Delay(attempt))
			if len(fallbacks) == 0 || core.Sleep(c.ctx, pause.Delay(attempt)) != nil {
				return
			}
		}
	})
}

// loadOnce deletes from waiting the tenures that need no further try.
func (c *committer) loadOnce(waiting map[*tenure]Position, patience time.Duration) {
	maps.DeleteFunc(waiting, func(t *tenure, _ Position) bool { return t.ended.Load() })
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	partitions := topicPartitions(slices.Collect(maps.Keys(waiting)))
	offsets, loadErr := c.load(withOwners(ctx, maps.Keys(waiting)), partitions)
	var refreshErr error
	if slices.ContainsFunc(partitions, func(tp metadata.TopicPartition) bool { return c.mayBeRecreated(tp, offsets) }) {
		_, refreshErr = c.client.Refresh(ctx)
	}
	for t, fallback := range waiting {
		err := errorOf(t.TopicPartition, loadErr)
		if err == nil && c.mayBeRecreated(t.TopicPartition, offsets) {
			err = refreshErr
		}
		switch {
		case err != nil && !hopeless(err):
			c.fetcher.Delay(t.Partition, fmt.Errorf("load the committed offset: %w", err))
			continue
		case err != nil:
			c.fetcher.Fail(t.Partition, fmt.Errorf("load the committed offset: %w", err))
		default:
			c.fetcher.Start(t.Partition, c.startOf(t.TopicPartition, offsets, fallback))
		}
		delete(waiting, t)
	}
}

// mayBeRecreated reports whether where a partition starts depends on the topic's id being up to
// date: its commit is for another id than the client knows, or a commit that it had is gone.
func (c *committer) mayBeRecreated(tp metadata.TopicPartition, offsets map[metadata.TopicPartition]ottla.Offset) bool {
	offset, found := offsets[tp]
	if !found {
		_, wasHeld := c.formerCommit(tp)
		return wasHeld
	}
	cluster := c.client.Cluster()
	id, _ := cluster.TopicID(tp.Topic)
	// Until the cluster's id is known, our own commit would pass for another cluster's, which names no topic id.
	return cluster.ID() == "" && ledger.IsOurs(offset.Metadata) || !c.decode(offset).BelongsTo(id)
}

func (c *committer) formerCommit(tp metadata.TopicPartition) (ledger.Progress, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	former, ok := c.former[tp]
	return former, ok
}

// startOf returns where a partition starts. If that is in an earlier topic of its name, the fetcher reports a reset.
func (c *committer) startOf(tp metadata.TopicPartition, offsets map[metadata.TopicPartition]ottla.Offset, fallback Position) fetch.Target {
	offset, found := offsets[tp]
	found = found && offset.Offset >= 0
	commit := c.decode(offset)
	// A commit in a store, or with the user's metadata, names no topic id, and Kafka deletes
	// commits with their topic. Only what this consumer remembers can tell of those.
	id, _ := c.client.Cluster().TopicID(tp.Topic)
	former, wasHeld := c.formerCommit(tp)
	unnamed := !found || commit.Topic == (metadata.TopicID{}) && commit.Offset == former.Offset
	switch {
	case wasHeld && unnamed && !former.BelongsTo(id):
		return fetch.Target{Commit: &former}
	case found:
		return fetch.Target{Commit: &commit}
	}
	return fallback.target
}

// restart starts partitions anew, as their next owner would: at their commits, once no transaction holds those.
func (c *committer) restart(tenures []*tenure) {
	fallbacks := map[*tenure]Position{}
	c.mu.Lock()
	for _, t := range tenures {
		last, _ := c.ledgerOf(t).Fallback()
		fallbacks[t] = Position{fetch.Target{Position: last.Position}, true}
		c.fetcher.Restart(t.Partition)
	}
	c.mu.Unlock()
	c.startFromCommitted(fallbacks)
}
