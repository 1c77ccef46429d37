package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/ottla/ottla/broker/internal/store"
)

// View is one node's copy of the cluster's state. Reading it does no I/O, and
// a change costs time in proportion to the topics that it touches.
type View struct {
	watch store.Watch

	// Only the caller of Next and Publish writes these, and so reads them unlocked.
	mu     sync.RWMutex
	byName map[string]*Topic
	byID   map[[16]byte]*Topic
	nodes  nodeState
}

// nodeState is replaced whole, never modified.
type nodeState struct {
	controller int32
	brokers    map[int32]Broker
	settings   map[string]map[string]string // by scope
}

// Delta is a change to a View. A topic that was made again under its old name
// is in both lists.
type Delta struct {
	Changed, Deleted []*Topic
	// SettingsChanged reports a change to the dynamic settings of nodes.
	SettingsChanged bool

	nodes nodeState
}

// Follow returns an empty view. Its first Delta holds the whole cluster.
func Follow(ctx context.Context, session store.Session) (*View, error) {
	watch, err := session.Watch(ctx, clusterDir, brokersDir, settingsDir, topicsDir, partitionsDir)
	return newView(watch), err
}

func newView(watch store.Watch) *View {
	return &View{
		watch: watch, byName: map[string]*Topic{}, byID: map[[16]byte]*Topic{},
		nodes: nodeState{NoNode, map[int32]Broker{}, map[string]map[string]string{}},
	}
}

// Ready receives when Next may have something new.
func (v *View) Ready() <-chan struct{} { return v.watch.Ready() }

// Next returns what has changed in the store, without waiting. The caller gets
// its replicas ready and then calls Publish, so that no client hears of a
// partition before it is served. Such pairs of calls must not overlap.
func (v *View) Next(ctx context.Context) (Delta, error) {
	entries, err := v.watch.Take(ctx)
	if err != nil {
		return Delta{}, err
	}
	return v.change(entries)
}

// change takes entries sorted by key.
func (v *View) change(entries []store.Entry) (Delta, error) {
	d := draft{view: v, topics: map[string]*Topic{}}
	d.nodes = nodeState{v.nodes.controller, maps.Clone(v.nodes.brokers), maps.Clone(v.nodes.settings)}
	// In reverse order of keys, a topic comes before its partitions.
	for _, e := range slices.Backward(entries) {
		if err := d.apply(e); err != nil {
			return Delta{}, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.topics)) {
		d.Changed = append(d.Changed, d.topics[name])
	}
	return d.Delta, nil
}

// Publish shows the result of Next to readers.
func (v *View) Publish(d Delta) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.nodes = d.nodes
	for _, t := range d.Deleted {
		delete(v.byName, t.Name)
		delete(v.byID, t.ID)
	}
	for _, t := range d.Changed {
		v.byName[t.Name], v.byID[t.ID] = t, t
	}
}

type draft struct {
	Delta
	view   *View
	topics map[string]*Topic // the changed ones, which are still ours to modify
}

func (d *draft) apply(e store.Entry) (err error) {
	switch dir, name := store.Split(e.Key); {
	case dir == topicsDir:
		return d.applyTopic(name, e)
	case dir == partitionsDir && e.Version != store.Absent:
		return d.applyPartition(e)
	case dir == settingsDir:
		d.SettingsChanged = true
		d.nodes.settings[name], err = decode[map[string]string](e)
	case dir == brokersDir && e.Version == store.Absent:
		maps.DeleteFunc(d.nodes.brokers, func(id int32, _ Broker) bool { return strconv.Itoa(int(id)) == name })
	case dir == brokersDir:
		var broker Broker
		broker, err = decode[Broker](e)
		d.nodes.brokers[broker.ID] = broker
	case e.Key == controllerKey && e.Version == store.Absent:
		d.nodes.controller = NoNode
	case e.Key == controllerKey:
		d.nodes.controller, err = decode[int32](e)
	}
	return err
}

func (d *draft) applyTopic(name string, e store.Entry) error {
	record, err := decode[topicRecord](e)
	if err != nil {
		return err
	}
	var kept []Partition
	if old := d.view.byName[name]; old != nil && old.ID == record.ID {
		kept = old.Partitions
	} else if old != nil {
		d.Deleted = append(d.Deleted, old)
	}
	if e.Version != store.Absent {
		partitions := slices.Repeat([]Partition{{Leader: NoNode}}, int(record.Partitions))
		copy(partitions, kept)
		d.topics[name] = &Topic{Name: name, ID: record.ID, Configs: record.Configs, Partitions: partitions}
	}
	return nil
}

func (d *draft) applyPartition(e store.Entry) error {
	name, index, err := parsePartitionKey(e.Key)
	if err != nil {
		return err
	}
	if old := d.view.byName[name]; d.topics[name] == nil && old != nil && !slices.Contains(d.Deleted, old) {
		d.topics[name] = &Topic{Name: name, ID: old.ID, Configs: old.Configs, Partitions: slices.Clone(old.Partitions)}
	}
	if t := d.topics[name]; t != nil && int(index) < len(t.Partitions) {
		t.Partitions[index], err = decode[Partition](e)
	}
	return err
}

// NodeSettings returns a scope's dynamic settings as they are after the change.
func (d Delta) NodeSettings(scope string) map[string]string { return d.nodes.settings[scope] }

// NodeSettings returns the dynamic settings of a scope: a node id, or AllNodes.
func (v *View) NodeSettings(scope string) map[string]string { return v.nodeState().settings[scope] }

// Topic returns nil if there is no such topic.
func (v *View) Topic(name string) *Topic {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.byName[name]
}

// TopicByID returns nil if there is no such topic.
func (v *View) TopicByID(id [16]byte) *Topic {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.byID[id]
}

// Topics returns every topic, sorted by name.
func (v *View) Topics() []*Topic {
	v.mu.RLock()
	topics := slices.Collect(maps.Values(v.byName))
	v.mu.RUnlock()
	slices.SortFunc(topics, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics
}

func (v *View) nodeState() nodeState {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.nodes
}

// Controller returns the controller's node id, or NoNode.
func (v *View) Controller() int32 { return v.nodeState().controller }

// Broker returns a live node.
func (v *View) Broker(id int32) (Broker, bool) {
	broker, ok := v.nodeState().brokers[id]
	return broker, ok
}

// Brokers returns the live nodes, sorted by id.
func (v *View) Brokers() []Broker {
	return slices.SortedFunc(maps.Values(v.nodeState().brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
}
