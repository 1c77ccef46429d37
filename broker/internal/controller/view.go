package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/ottla/ottla/broker/internal/store"
)

// View is one node's copy of the cluster's state. Reading it does no I/O, and
// a change costs time in proportion to the topics that it touches.
type View struct {
	// Only the caller of Follow, Next and Publish writes these, and so reads them unlocked.
	mu     sync.RWMutex
	watch  store.Watch
	fresh  bool // The watch has yet to give its first entries, which are all that there are.
	total  int  // It counts the partitions.
	byName map[string]*Topic
	byID   map[[16]byte]*Topic
	nodes  nodeState
}

// nodeState is replaced whole, never modified.
type nodeState struct {
	controller int32
	brokers    liveNodes
	members    map[int32]member
	settings   map[string]map[string]string // The key is a scope.
	deleted    map[string]tombstone         // The key is the store's.
	access     *Access
	groups     map[string]versioned[groupRecord] // It is copied only when it changes.
}

func emptyNodeState() nodeState {
	return nodeState{NoNode, liveNodes{}, map[int32]member{}, map[string]map[string]string{}, map[string]tombstone{}, &Access{}, nil}
}

func (s nodeState) clone() nodeState {
	return nodeState{s.controller, maps.Clone(s.brokers), maps.Clone(s.members), maps.Clone(s.settings), maps.Clone(s.deleted), s.access, s.groups}
}

// Delta is a change to a View. A topic that was made again under its old name
// is in both lists.
type Delta struct {
	Changed, Deleted []*Topic
	// SettingsChanged reports a change to the dynamic settings of nodes.
	SettingsChanged bool
	// NodesChanged reports a change to the live nodes or of the controller.
	NodesChanged bool
	// LeftoversChanged reports a change to the deleted topics whose files may remain.
	LeftoversChanged bool
	// ACLsChanged reports a change to what users may do.
	ACLsChanged bool

	nodes nodeState
	empty bool
}

// Empty reports whether there is nothing to apply or to publish.
func (d Delta) Empty() bool { return d.empty }

// NewView returns an empty view.
func NewView() *View {
	return &View{byName: map[string]*Topic{}, byID: map[[16]byte]*Topic{}, nodes: emptyNodeState()}
}

func viewedDirs() []string {
	return []string{aclsDir, brokersDir, clusterDir, deletedDir, groupsDir, membersDir, partitionsDir, quotasDir, settingsDir, topicsDir, usersDir}
}

// Follow makes the view follow a session, in place of any earlier one. The next
// Delta holds every topic. The channel receives when Next may have something new.
func (v *View) Follow(ctx context.Context, session store.Session) (<-chan struct{}, error) {
	watch, err := session.Watch(ctx, viewedDirs()...)
	if err != nil {
		return nil, err
	}
	v.watch, v.fresh = watch, true
	return watch.Ready(), nil
}

// Next returns what has changed in the store, without waiting. The caller gets
// its replicas ready and then calls Publish, so that no client hears of a
// partition before it is served. Such pairs of calls must not overlap.
func (v *View) Next(ctx context.Context) (Delta, error) {
	entries, err := v.watch.Take(ctx)
	if err != nil {
		return Delta{}, err
	}
	whole := v.fresh
	v.fresh = false
	return v.change(entries, whole)
}

// change takes entries sorted by key. With whole, what they lack is gone.
func (v *View) change(entries []store.Entry, whole bool) (Delta, error) {
	d := draft{view: v, topics: map[string]*Topic{}, gone: map[string]bool{}}
	switch {
	case whole:
		d.Delta = Delta{SettingsChanged: true, NodesChanged: true, LeftoversChanged: true, nodes: emptyNodeState()}
	case len(entries) == 0:
		return Delta{nodes: v.nodes, empty: true}, nil
	default:
		d.nodes = v.nodes.clone()
	}
	if err := d.applyAccess(entries); err != nil {
		return Delta{}, err
	}
	groups, _, err := withEntries(d.nodes.groups, groupsDir, entries)
	if err != nil {
		return Delta{}, err
	}
	d.nodes.groups = groups
	// In reverse order of keys, a topic comes before its partitions.
	for _, e := range slices.Backward(entries) {
		if err := d.apply(e); err != nil {
			return Delta{}, err
		}
	}
	if whole {
		for name, old := range v.byName {
			if d.topics[name] == nil {
				d.Deleted = append(d.Deleted, old)
			}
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
		v.total -= len(t.Partitions)
		delete(v.byName, t.Name)
		delete(v.byID, t.ID)
	}
	for _, t := range d.Changed {
		if old := v.byName[t.Name]; old != nil {
			v.total -= len(old.Partitions)
		}
		v.total += len(t.Partitions)
		v.byName[t.Name], v.byID[t.ID] = t, t
	}
}

type draft struct {
	Delta
	view   *View
	topics map[string]*Topic // These have changed, and may still be modified.
	gone   map[string]bool   // It has the names in Deleted.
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
	case dir == brokersDir:
		d.NodesChanged = true
		return applyNode(d.nodes.brokers, name, e)
	case dir == membersDir:
		return applyNode(d.nodes.members, name, e)
	case dir == deletedDir:
		return d.applyTombstone(e)
	case e.Key == controllerKey:
		d.NodesChanged, d.nodes.controller = true, NoNode
		if e.Version != store.Absent {
			d.nodes.controller, err = decode[int32](e)
		}
	}
	return err
}

func applyNode[T any](nodes map[int32]T, name string, e store.Entry) error {
	id, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return fmt.Errorf("the cluster store has the malformed key %q", e.Key)
	}
	nodes[int32(id)], err = decode[T](e)
	if e.Version == store.Absent {
		delete(nodes, int32(id))
	}
	return err
}

func (d *draft) applyTombstone(e store.Entry) error {
	deleted, err := decode[tombstone](e)
	deleted.version, d.LeftoversChanged = e.Version, true
	d.nodes.deleted[e.Key] = deleted
	if e.Version == store.Absent {
		delete(d.nodes.deleted, e.Key)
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
		d.Deleted, d.gone[name] = append(d.Deleted, old), true
	}
	if e.Version == store.Absent {
		return nil
	}
	if record.Partitions < 1 || record.Partitions > maxTopicPartitions {
		return fmt.Errorf("the cluster store's entry %s is malformed: it has %d partitions", e.Key, record.Partitions)
	}
	partitions := slices.Repeat([]Partition{{Leader: NoNode}}, int(record.Partitions))
	copy(partitions, kept)
	d.topics[name] = &Topic{Name: name, ID: record.ID, Configs: record.Configs, Partitions: partitions, version: e.Version}
	return nil
}

func (d *draft) applyPartition(e store.Entry) error {
	name, id, index, err := parsePartitionKey(e.Key)
	if err != nil {
		return err
	}
	if old := d.view.byName[name]; d.topics[name] == nil && old != nil && !d.gone[name] {
		changed := *old
		changed.Partitions = slices.Clone(old.Partitions)
		d.topics[name] = &changed
	}
	if t := d.topics[name]; t != nil && t.ID == id && index < len(t.Partitions) {
		t.Partitions[index], err = decode[Partition](e)
		t.Partitions[index].Version = e.Version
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

// Size returns how many nodes the cluster has, live or away.
func (v *View) Size() int { return len(v.nodeState().members) }

func (v *View) partitionCount() int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.total
}
