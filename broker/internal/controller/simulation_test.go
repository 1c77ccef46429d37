package controller_test

// The simulation runs the real editors, views and store for four nodes around a
// model of one partition's logs. Nodes act on their own views, which lag, and
// another event may fall between any decision and its write.

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

type simRecord struct{ id, epoch int32 }

type simNode struct {
	id         int32
	log        []simRecord
	running    bool // it may still believe that it leads
	registered bool
	suspect    bool // it has crashed since it last returned
	damaged    bool // and lost records
	busy       bool // in the middle of a decision
	epoch      int64
	session    store.Session
	view       *controller.View
	editor     *controller.Editor
	controller *controller.Controller
}

type simulation struct {
	t       *testing.T
	ctx     context.Context
	random  *rand.Rand
	store   *store.Embedded
	nodes   []*simNode
	auditor *simNode
	last    controller.Partition
	written int32
	acked   []simRecord
	nested  bool
	history []string
}

func simulated() metadata.TopicPartition { return metadata.TopicPartition{Topic: "t"} }

func (n *simNode) partition() controller.Partition { return n.view.Topic("t").Partitions[0] }

func (s *simulation) catchUp(n *simNode) error {
	delta, err := n.view.Next(s.ctx)
	if err != nil {
		return err
	}
	n.view.Publish(delta)
	if n.view.Topic("t") != nil && !slices.Contains(n.partition().Replicas, n.id) {
		n.log = nil
	}
	return nil
}

func (s *simulation) connect(n *simNode) {
	n.session, n.view, n.controller = must(s.store.Connect(s.ctx)), controller.NewView(), nil
	must(n.view.Follow(s.ctx, n.session))
	n.editor = controller.NewEditor(n.session, n.view, func(context.Context) error {
		err := s.catchUp(n)
		if !s.nested && s.random.IntN(3) == 0 {
			s.nested, n.busy = true, true
			s.step()
			s.nested, n.busy = false, false
		}
		return err
	})
}

// stored returns the partition as it really is.
func (s *simulation) stored() controller.Partition {
	noError(s.catchUp(s.auditor))
	return s.auditor.partition()
}

func (s *simulation) bringBack(group ...*simNode) {
	var ids []int32
	for _, n := range group {
		s.connect(n)
		n.epoch, ids = must(controller.ClaimEpoch(s.ctx, n.session, controller.Broker{ID: n.id}, nil)), append(ids, n.id)
	}
	editor, _ := controller.Snapshot(group[0].session)
	noError(editor.Return(s.ctx, ids, func(id int32, _ *controller.Topic, _ int32) controller.Copy {
		n, last := s.nodes[id], int32(-1)
		if len(n.log) > 0 {
			last = n.log[len(n.log)-1].epoch
		}
		return controller.Copy{Intact: !n.suspect, End: int64(len(n.log)), LastEpoch: last, NewestEpoch: last}
	}))
	for _, n := range group {
		noError(controller.Register(s.ctx, n.session, controller.Broker{ID: n.id, Epoch: n.epoch}))
		n.running, n.registered, n.suspect, n.damaged = true, true, false, false
		noError(s.catchUp(n))
	}
}

func (s *simulation) end(n *simNode, crash, damage bool) {
	n.session.Close()
	n.running, n.registered, n.suspect = false, false, n.suspect || crash
	if damage {
		n.log, n.damaged = n.log[:s.random.IntN(len(n.log)+1)], true
	}
}

// crash ends a node, unless that would break the premise: an ISR with a damaged member has one that never crashed.
func (s *simulation) crash(n *simNode, damage bool) {
	isr := s.stored().ISR
	others := func(is func(*simNode) bool) bool {
		return slices.ContainsFunc(isr, func(id int32) bool { return id != n.id && is(s.nodes[id]) })
	}
	if slices.Contains(isr, n.id) {
		damage = damage && !s.nested // a decision under way may be about to make it the last member
		if (damage || others(func(o *simNode) bool { return o.damaged })) && !others(func(o *simNode) bool { return !o.suspect }) {
			return
		}
	}
	s.end(n, true, damage)
}

// cutAll ends every node and starts them, together or one by one. One member of the ISR keeps its log.
func (s *simulation) cutAll() {
	whole := slices.DeleteFunc(slices.Clone(s.stored().ISR), func(id int32) bool { return s.nodes[id].damaged })
	spared := whole[s.random.IntN(len(whole))]
	for _, n := range s.nodes {
		s.end(n, true, n.id != spared)
	}
	if s.random.IntN(2) == 0 {
		s.bringBack(s.nodes...)
		return
	}
	for _, id := range s.random.Perm(len(s.nodes)) {
		s.bringBack(s.nodes[id])
	}
}

// fetch copies the leader's log to a follower that agrees on who leads.
func (s *simulation) fetch(leader, follower *simNode) bool {
	if !follower.running {
		return false
	}
	if follower.registered && !follower.busy && s.random.IntN(4) > 0 {
		noError(s.catchUp(follower))
	}
	if p := follower.partition(); p.LeaderEpoch != leader.partition().LeaderEpoch || !slices.Contains(p.Replicas, follower.id) {
		return false
	}
	follower.log = slices.Clone(leader.log)
	return true
}

func (s *simulation) write(n *simNode) {
	p := n.partition()
	s.written++
	record, everywhere := simRecord{s.written, p.LeaderEpoch}, true
	n.log = append(n.log, record)
	for _, id := range p.ISR {
		everywhere = (id == n.id || s.fetch(n, s.nodes[id])) && everywhere
	}
	if everywhere {
		s.acked = append(s.acked, record)
	}
}

// alterISR has a leader add the followers that catch up, and drop those that do not.
func (s *simulation) alterISR(n *simNode) {
	p := n.partition()
	change := controller.ISRChange{Topic: "t", TopicID: n.view.Topic("t").ID, LeaderEpoch: p.LeaderEpoch, Version: p.Version, Joining: map[int32]int64{}}
	for _, id := range p.Replicas {
		if id == n.id || s.fetch(n, s.nodes[id]) {
			change.ISR, change.Joining[id] = append(change.ISR, id), s.nodes[id].epoch
		}
	}
	if _, err := n.editor.AlterISR(s.ctx, n.id, []controller.ISRChange{change}); err == nil {
		noError(s.catchUp(n))
	}
}

func (s *simulation) govern(n *simNode) {
	if n.controller == nil {
		n.controller, _ = n.editor.Campaign(s.ctx, n.id)
	}
	if n.controller != nil {
		_, _ = n.controller.Settle(s.ctx, nil, func(*controller.Topic) bool { return false })
	}
}

func (s *simulation) reassign(n *simNode) {
	move := controller.Move{TopicPartition: simulated()}
	for _, id := range s.random.Perm(len(s.nodes))[:s.random.IntN(len(s.nodes))] {
		move.Replicas = append(move.Replicas, int32(id))
	}
	_, _ = n.editor.Reassign(s.ctx, []controller.Move{move}, false)
}

func (s *simulation) step() {
	n := s.nodes[s.random.IntN(len(s.nodes))]
	if n.busy {
		return
	}
	leads := n.running && n.partition().Leader == n.id
	events := []struct {
		name     string
		weight   int
		possible bool
		run      func()
	}{
		{"write", 30, leads, func() { s.write(n) }},
		{"alter the ISR", 30, leads, func() { s.alterISR(n) }},
		{"govern", 10, n.registered, func() { s.govern(n) }},
		{"catch up", 4, n.registered, func() { noError(s.catchUp(n)) }},
		{"prefer", 1, n.registered, func() { _, _ = n.editor.ElectLeaders(s.ctx, []metadata.TopicPartition{simulated()}, false) }},
		{"reassign", 1, n.registered, func() { s.reassign(n) }},
		{"drain", 1, n.registered, func() { _ = n.editor.Drain(s.ctx, n.id) }},
		{"lose the session unawares", 1, n.registered, func() { n.session.Close(); n.registered = false }},
		{"stop", 1, n.running, func() { s.end(n, false, false) }},
		{"crash", 1, n.running, func() { s.crash(n, s.random.IntN(2) == 0) }},
		{"lose power and return", 3, n.running, func() {
			if s.crash(n, true); !n.running {
				s.bringBack(n)
			}
		}},
		{"return", 10, !n.registered, func() { s.bringBack(n) }},
		{"cut the power of all", 1, !s.nested && n.id == 0, s.cutAll},
	}
	var choices []int
	for i, e := range events {
		if e.possible {
			choices = append(choices, slices.Repeat([]int{i}, e.weight)...)
		}
	}
	event := events[choices[s.random.IntN(len(choices))]]
	s.history = append(s.history, fmt.Sprintf("node %d, nested %t: %s, at %+v", n.id, s.nested, event.name, s.last))
	event.run()
	s.check()
}

func (s *simulation) require(holds bool, invariant string) {
	if !holds {
		s.t.Fatalf("broken: %s\n%s\nnow %+v", invariant, strings.Join(s.history[max(0, len(s.history)-25):], "\n"), s.stored())
	}
}

func (s *simulation) check() {
	p := s.stored()
	s.require(len(p.ISR) > 0, "the ISR is never empty")
	s.require(p.Leader == controller.NoNode || slices.Contains(p.ISR, p.Leader), "a leader is in the ISR")
	s.require(p.LeaderEpoch >= s.last.LeaderEpoch, "the leader epoch never falls")
	s.require(p.Leader == s.last.Leader || p.LeaderEpoch > s.last.LeaderEpoch, "a new leader has a new epoch")
	for _, id := range slices.Concat(p.ISR, p.Adding, p.Removing) {
		s.require(slices.Contains(p.Replicas, id), "only replicas are in sync or moving")
	}
	for _, id := range p.ISR {
		for _, record := range s.acked {
			s.require(s.nodes[id].damaged || slices.Contains(s.nodes[id].log, record), "a member of the ISR has every acknowledged write")
		}
	}
	s.last = p
}

// recover checks that the partition heals once the faults stop.
func (s *simulation) recover() {
	s.nested = true
	for _, n := range s.nodes {
		s.end(n, false, false)
		s.bringBack(n)
	}
	for range 50 {
		s.govern(s.nodes[0])
		p := s.stored()
		s.check()
		s.require(p.Leader != controller.NoNode, "with every node back there is a leader")
		if len(p.ISR) == len(p.Replicas) && !p.Moving() {
			return
		}
		noError(s.catchUp(s.nodes[p.Leader]))
		s.alterISR(s.nodes[p.Leader])
	}
	s.require(false, "with every node back all replicas get in sync, and a reassignment ends")
}

func TestNoOrderOfFaultsLosesAnAcknowledgedWrite(t *testing.T) {
	acked := 0
	for seed := range uint64(60) {
		s := &simulation{t: t, ctx: t.Context(), random: rand.New(rand.NewPCG(seed, 0)), nested: true, auditor: &simNode{id: -1}}
		s.store, s.history = must(store.OpenEmbedded(vfs.NewMem(), "/store", slog.Default())), []string{fmt.Sprint("seed ", seed)}
		for id := range int32(4) {
			s.nodes = append(s.nodes, &simNode{id: id})
		}
		s.connect(s.auditor)
		s.bringBack(s.nodes...)
		must(s.auditor.editor.CreateTopic(s.ctx, controller.TopicSpec{Name: "t", Partitions: 1, ReplicationFactor: 3}, false))
		for _, n := range s.nodes {
			noError(s.catchUp(n))
		}
		s.nested, s.last = false, s.stored()
		for range 300 {
			s.step()
		}
		s.recover()
		acked += len(s.acked)
	}
	if acked < 300 {
		t.Fatalf("only %d writes were acknowledged, which proves little", acked)
	}
}
