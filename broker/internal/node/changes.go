package node

import (
	"maps"
	"slices"
	"sync"

	"github.com/ottla/ottla/broker/internal/controller"
)

// pendingChanges collects what has changed since the reconciler last looked.
type pendingChanges struct {
	ready chan struct{} // It receives after something has been added.

	mu      sync.Mutex
	changes changes
}

type changes struct {
	allTopics bool
	topics    map[string]bool
	leftovers bool // There may be files of deleted topics to remove.
}

// topicNames returns nil for all topics.
func (c changes) topicNames() []string {
	if c.allTopics {
		return nil
	}
	return slices.AppendSeq([]string{}, maps.Keys(c.topics))
}

func (p *pendingChanges) update(edit func(*changes)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit(&p.changes)
	select {
	case p.ready <- struct{}{}:
	default:
	}
}

func (p *pendingChanges) addAll() {
	p.update(func(c *changes) { *c = changes{allTopics: true, leftovers: true} })
}

func (p *pendingChanges) add(delta controller.Delta) {
	p.update(func(c *changes) {
		c.allTopics = c.allTopics || delta.NodesChanged || delta.SettingsChanged
		c.leftovers = c.leftovers || delta.LeftoversChanged
		if c.topics == nil {
			c.topics = map[string]bool{}
		}
		for _, topic := range delta.Changed {
			c.topics[topic.Name] = true
		}
	})
}

func (p *pendingChanges) take() changes {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.changes
	p.changes = changes{}
	return taken
}
