package producer

// The producer's topics and senders follow the cluster's metadata. Every function here needs the lock.

import (
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// topicFor returns the topic of a new record, or why it cannot have one.
func (p *Producer) topicFor(name string) (*topic, error) {
	switch {
	case p.closing:
		return nil, errClosed
	case p.fatal != nil:
		p.client.RequestRefresh()
		return nil, p.fatal
	}
	if cluster := p.client.Cluster(); cluster != p.cluster {
		p.follow(cluster)
	}
	t := p.lastTopic
	if t == nil || t.name != name {
		t = p.topics[name]
		if t == nil {
			t = p.addTopic(strings.Clone(name))
		}
		p.lastTopic = t
	}
	if t.refused {
		if !errors.Is(t.err, protocol.ErrInvalidTopic) {
			p.client.RequestRefresh() // The permission may have come.
		}
		return nil, t.err
	}
	return t, nil
}

func (p *Producer) addTopic(name string) *topic {
	if !p.cfg.DisableTopicCreation {
		p.client.Metadata().RequestCreation(name)
	}
	p.client.Metadata().Hold(name)
	p.follow(p.client.Cluster())
	t := newTopic(p, name)
	p.topics[name] = t
	t.update(p.cluster)
	p.background.alarm.ringBy(t.lastUsed + cleanupInterval)
	return t
}

func (p *Producer) dropTopic(t *topic, now time.Duration) {
	delete(p.topics, t.name)
	p.lastTopic = nil
	p.client.Metadata().Release(time.Now().Add(t.lastUsed-now), t.name)
}

// follow brings every sender and topic in line with a snapshot.
func (p *Producer) follow(cluster *metadata.Cluster) {
	if cluster == p.cluster {
		return
	}
	p.cluster = cluster
	for _, s := range p.senders {
		if node, ok := cluster.Node(s.node.ID); ok {
			s.node = node
		}
	}
	for _, t := range p.topics {
		t.update(cluster)
	}
	p.budget.waiting.wakeAll()
}

func (p *Producer) senderFor(node metadata.Node) *sender {
	s := p.senders[node.ID]
	if s == nil {
		s = newSender(p, node)
		p.senders[node.ID] = s
		p.budget.nodes = len(p.senders)
		p.spawn(s.run)
	}
	return s
}

func (p *Producer) dropSender(s *sender) {
	s.stop()
	delete(p.senders, s.node.ID)
	p.budget.nodes = len(p.senders)
}

// wakeSenders has each sender that has batches look at them again.
func (p *Producer) wakeSenders() {
	for _, s := range p.senders {
		if len(s.queued) > 0 {
			s.alarm.ringBy(0)
		}
	}
}

// backlog is records that have no answer: a partition's batches, or a topic's waiting records.
type backlog interface {
	// location returns a nil partition for waiting records.
	location() (*topic, *partition)
	// oldest returns when the oldest record was taken, or never if there is none.
	oldest() time.Duration
	isFailing() bool
	// whyWaiting returns the last real reason that the records have no answer.
	whyWaiting() error
	// failOlder fails the records that were taken by a time.
	failOlder(createdBy time.Duration, err error)
}

// errorIn returns the error of a record in a backlog.
func errorIn(b backlog, err error, maybeWritten bool) *Error {
	t, part := b.location()
	failure := &Error{Topic: t.name, Partition: -1, Err: err, maybeWritten: maybeWritten}
	if part != nil {
		failure.Partition = part.number
	}
	return failure
}

// backlogs yields those that have records.
func (p *Producer) backlogs() iter.Seq[backlog] {
	return func(yield func(backlog) bool) {
		for _, t := range p.topics {
			for _, part := range t.known {
				if part.head != nil && !yield(part) {
					return
				}
			}
			if t.waiting.head != nil && !yield(&t.waiting) {
				return
			}
		}
	}
}

// oldestBacklog returns the one with the oldest record, or nil.
func (p *Producer) oldestBacklog() (oldest backlog) {
	for b := range p.backlogs() {
		if oldest == nil || b.oldest() < oldest.oldest() {
			oldest = b
		}
	}
	return oldest
}
